// What is said of a function, and what can be done with it.

import { INLINED, RESTORED } from "./data/profile.js";
import { button, div, span, swatch } from "./dom.js";
import { KINDS, kindColour } from "./flame/colours.js";
import { exactPattern } from "./text.js";
import { amount, percent, rate } from "./units.js";
import { filterStacks, showCalls } from "./view.js";

/** @import { Measure } from "./data/measure.js" */
/** @import { Fn } from "./data/profile.js" */

/** @type {(fn: Fn, origin: number) => string[]} */
function notesOn(fn, origin) {
  if (fn.kind === "gap") return [fn.note ?? ""];
  if (fn.kind === "truncated") {
    const reason = fn.name.replace(/^\[truncated: (.*)\]$/s, "$1");
    const cause = `These stacks stop short of their root: ${reason}. The frames that they have are right.`;
    return [cause, fn.note ? `${fn.note}.` : "Run `profiler doctor --pid PID` on the process."];
  }
  if (origin === INLINED) {
    return [
      "Inlined: the compiler merged it into its caller, and debug data tells its instructions apart.",
    ];
  }
  if (origin === RESTORED) {
    return [
      "Restored: it left the stack by a tail call, and its binary proves that the call went through it.",
    ];
  }
  if (fn.named === false) {
    return [
      "No symbol covers this code.",
      "Run `profiler doctor --pid PID` to see which debug file would name it.",
    ];
  }
  return [];
}

/** @param {Fn} fn */
export function placeOf(fn) {
  if (fn.kind === "group") return div("place", fn.note);
  const kind = KINDS.find(({ kind }) => kind === fn.kind);
  return (
    kind &&
    div(
      "place",
      swatch(kindColour(kind.kind)),
      [kind.label, fn.module, fn.file].filter(Boolean).join(" · "),
    )
  );
}

/**
 * @param {Measure} measure
 * @param {[label: string, weights: number[]][]} rows
 */
export function figures(measure, rows) {
  const { sides, type, isDiff, hasRate } = measure;
  const cells = rows.flatMap(([label, weights]) => {
    const texts = isDiff
      ? [
          ...measure.values(weights).map((value) => measure.text(value)),
          measure.changeText(weights),
        ]
      : [
          percent(weights[0], sides[0].weight),
          amount(weights[0], type.unit),
          hasRate ? rate((1e9 * weights[0]) / sides[0].observed, type) : "",
        ];
    return [
      span("muted", label),
      ...texts.map((text, at) => span(at === (isDiff ? 2 : 0) ? "strong" : "", text)),
    ];
  });
  const heads = isDiff ? ["", "Baseline", "Compared", "Change"] : [];
  return div("figures", ...heads.map((head) => span("muted", head)), ...cells);
}

/** @type {(fn: Fn, origin: number, ...between: import("./dom.js").Content[]) => import("./dom.js").Content[]} */
export function description(fn, origin, ...between) {
  const notes = notesOn(fn, origin).map((note, at) => div(at > 0 ? "note remedy" : "note", note));
  return [div("name", fn.name), placeOf(fn), ...between, ...notes];
}

/** @param {Fn} fn */
export const isCode = (fn) => KINDS.some(({ kind }) => kind === fn.kind);

/** @param {string} name */
export const actionsOn = (name) => [
  button("Callers and callees", () => showCalls(name)),
  button("Only its stacks", () => filterStacks("has", exactPattern(name)), {
    title: "The timeline then shows when it ran",
  }),
  button("Hide its stacks", () => filterStacks("lacks", exactPattern(name))),
];
