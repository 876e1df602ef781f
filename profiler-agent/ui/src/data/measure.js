// What weights are divided by, to show them and to compare two sides.

import { amount, percent, rate } from "../units.js";

/** @import { MeasureName, ProfileType } from "../wire.js" */
/** @import { Fn, Profile } from "./profile.js" */

export class Measure {
  /**
   * @param {Profile} profile
   * @param {ProfileType} type
   * @param {string} wanted
   */
  constructor({ sides, judged }, type, wanted) {
    this.type = type;
    this.sides = sides;
    this.judged = judged;
    this.isDiff = sides.length > 1;
    this.hasRate = sides.every((side) => side.observed > 0);
    /** @type {MeasureName} */
    this.name = "amount";
    if (this.isDiff && (wanted === "share" || (wanted === "rate" && this.hasRate)))
      this.name = wanted;
    this.scales = sides.map(
      ({ observed, weight }) =>
        ({ rate: 1e9 / observed, share: 1 / (weight || 1), amount: 1 })[this.name],
    );
  }

  /** @param {number[]} weights By side. */
  values(weights) {
    return this.scales.map((scale, side) => scale * weights[side]);
  }

  /** @param {number[]} weights By side. */
  change(weights) {
    const [before, after] = this.values(weights);
    return after - before;
  }

  /** @param {number} value */
  text(value) {
    if (this.name === "amount") return amount(value, this.type.unit);
    return this.name === "rate" ? rate(value, this.type, 1) : percent(value, 1);
  }

  /** @param {number[]} weights By side. */
  changeText(weights) {
    const change = this.change(weights);
    return (change > 0 ? "+" : change < 0 ? "−" : "") + this.text(Math.abs(change));
  }

  /**
   * Whether it is known that sampling noise can explain a function's change.
   * @param {Fn} fn
   * @param {"self" | "total"} column
   */
  isNoise(fn, column) {
    const isJudged = this.judged && fn.module !== undefined && fn.kind !== "truncated";
    return isJudged && !fn.significant?.[column === "self" ? 0 : 1].includes(this.name);
  }
}
