// The table of functions.

import { memo } from "./data/load.js";
import { description, figures } from "./describe.js";
import { button, div, el, fill, refill, span, swatch } from "./dom.js";
import { kindColour } from "./flame/colours.js";
import { baseName, spellings } from "./text.js";
import { moveTooltip, setTooltip } from "./tooltip.js";
import { percent } from "./units.js";
import { go, showCalls } from "./view.js";

/** @import { Row } from "./data/flat.js" */
/** @import { Measure } from "./data/measure.js" */
/** @import { Fn } from "./data/profile.js" */

/**
 * @typedef {object} Column
 * @property {string} key
 * @property {string} head
 * @property {string} [title]
 * @property {(a: Row, b: Row) => number} order
 * @property {(row: Row) => HTMLElement} cell
 */

const ROWS_AT_ONCE = 100;
const NAME_ORDER = new Intl.Collator("en");

/** @type {(className: string, share: number, ...contents: import("./dom.js").Content[]) => HTMLElement} */
function barCell(className, share, ...contents) {
  const cell = el("td", { className: `number ${className}` }, ...contents);
  cell.style.setProperty("--share", `${100 * share}%`);
  return cell;
}

/** @type {(key: "self" | "total", measure: Measure, rows: Row[]) => Column} */
function weightColumn(key, measure, rows) {
  const whole = measure.sides[0].weight;
  const most = rows.reduce((most, row) => Math.max(most, row[key][0]), 1);
  return {
    key,
    head: key === "self" ? "Self" : "Total",
    title: key === "self" ? "In the function itself" : "In it and in all that it calls",
    order: (a, b) => b[key][0] - a[key][0] || b.total[0] - a.total[0],
    cell: ({ [key]: [weight] }) =>
      barCell(
        "weight",
        weight / most,
        span("muted", measure.text(weight)),
        span("share", percent(weight, whole)),
      ),
  };
}

/** @type {(key: "self" | "total", measure: Measure, rows: Row[]) => Column} */
function changeColumn(key, measure, rows) {
  const size = (/** @type {Row} */ row) => Math.abs(measure.change(row[key]));
  const most = rows.reduce((most, row) => Math.max(most, size(row)), Number.MIN_VALUE);
  const isNoise = (/** @type {Row} */ row) => measure.isNoise(row.fn, key) || size(row) === 0;
  return {
    key,
    head: key === "self" ? "Δ Self" : "Δ Total",
    title: "Changes beyond sampling noise first, each by its size",
    order: (a, b) => Number(isNoise(a)) - Number(isNoise(b)) || size(b) - size(a),
    cell(row) {
      const look = isNoise(row) ? "muted" : measure.change(row[key]) > 0 ? "rise" : "fall";
      return barCell(look, size(row) / most, measure.changeText(row[key]));
    },
  };
}

/** @type {(side: number, measure: Measure) => Column} */
const sideColumn = (side, measure) => ({
  key: ["before", "after"][side],
  head: ["Baseline", "Compared"][side],
  title: "In the function itself",
  order: (a, b) => b.self[side] - a.self[side],
  cell: ({ self }) => barCell("", 0, measure.text(measure.values(self)[side])),
});

/** @type {(measure: Measure, rows: Row[]) => Column[]} */
const columnsFor = (measure, rows) => [
  {
    key: "name",
    head: "Function",
    order: (a, b) => NAME_ORDER.compare(a.fn.name, b.fn.name),
    cell({ fn }) {
      const [whole, bare] = spellings(fn.name);
      return el(
        "td",
        {},
        span(
          "key",
          swatch(kindColour(fn.kind)),
          span("clipped whole", whole),
          span("clipped bare", bare),
        ),
      );
    },
  },
  {
    key: "module",
    head: "Module",
    order: (a, b) =>
      NAME_ORDER.compare(baseName(a.fn.module ?? ""), baseName(b.fn.module ?? "")) ||
      b.self[0] - a.self[0],
    cell: ({ fn }) => el("td", { className: "muted clipped" }, baseName(fn.module ?? "")),
  },
  ...(measure.isDiff
    ? [
        sideColumn(0, measure),
        sideColumn(1, measure),
        changeColumn("self", measure, rows),
        changeColumn("total", measure, rows),
      ]
    : [weightColumn("self", measure, rows), weightColumn("total", measure, rows)]),
];

export class FunctionTable {
  #head = el("tr");
  #body = el("tbody");
  #end = div("note");
  element = div(
    "functions",
    el("table", { ariaLabel: "Functions" }, el("thead", {}, this.#head), this.#body),
    this.#end,
  );
  /** @type {{rows: Row[], columns: Column[], measure: Measure} | undefined} */
  #listed;
  /** @type {string | null} */
  #chosen = null;
  #point;

  /** @param {(fn: Fn | null) => void} point Hears which function is under the pointer or has the focus. */
  constructor(point) {
    this.#point = point;
    const nearEnd = new IntersectionObserver(
      (seen) => seen.at(-1)?.isIntersecting && this.#extend(),
      {
        root: this.element,
        rootMargin: "400px",
      },
    );
    nearEnd.observe(this.#end);
    this.#body.onpointerleave = () => this.#leave();
    this.#body.addEventListener("focusout", () => this.#leave());
  }

  /**
   * @param {Row[]} rows
   * @param {Measure} measure
   * @param {string} sort
   * @param {string | null} chosen The name of the function whose calls are shown.
   */
  show(rows, measure, sort, chosen) {
    this.#chosen = chosen;
    this.#list(rows, measure, sort);
    [...this.#body.rows].forEach((line, at) =>
      line.classList.toggle("chosen", this.#listed?.rows[at].fn.name === chosen),
    );
  }

  focus() {
    this.#body.rows[0]?.focus();
  }

  #list = memo(
    (/** @type {Row[]} */ rows, /** @type {Measure} */ measure, /** @type {string} */ sort) => {
      const columns = columnsFor(measure, rows);
      const isReversed = sort.startsWith("-");
      const sorter =
        columns.find(({ key }) => key === sort.replace("-", "")) ?? columns[columns.length - 2];
      const heads = columns.map((column, at) => {
        const { key, head, title = "" } = column;
        const isText = at < 2;
        const ariaSort =
          column !== sorter ? null : isText === isReversed ? "descending" : "ascending";
        const resort = () =>
          go({ sort: column === sorter && !isReversed ? `-${key}` : key }, { replaces: true });
        return el(
          "th",
          { className: isText ? key : "number", ariaSort },
          button(head, resort, { title }),
        );
      });
      refill(this.#head, ...heads);
      this.element.classList.toggle("diff", measure.isDiff);
      this.#listed = {
        rows: rows.toSorted((a, b) => (isReversed ? -1 : 1) * sorter.order(a, b)),
        columns,
        measure,
      };
      fill(this.#body);
      fill(this.#end, rows.length === 0 && "No function matches.");
      this.element.scrollTop = 0;
      this.#extend();
    },
  );

  #extend() {
    if (!this.#listed) return;
    const { rows, columns, measure } = this.#listed;
    const first = this.#body.rows.length;
    const lines = rows.slice(first, first + ROWS_AT_ONCE).map((row, at) => {
      const className = row.fn.name === this.#chosen ? "chosen" : "";
      const line = el(
        "tr",
        { className, tabIndex: first + at === 0 ? 0 : -1 },
        ...columns.map(({ cell }) => cell(row)),
      );
      const enter = () => {
        setTooltip(
          ...description(
            row.fn,
            0,
            figures(measure, [
              ["Total", row.total],
              ["Self", row.self],
            ]),
          ),
        );
        const { right, top, width } = line.getBoundingClientRect();
        // Beside the table, unless that fills the window.
        moveTooltip(width < innerWidth / 2 ? { x: right, y: top } : { x: width / 4, y: top + 12 });
        this.#point(row.fn);
      };
      line.onpointerenter = enter;
      line.onfocus = () => line.matches(":focus-visible") && enter();
      line.onclick = () => {
        this.#leave();
        showCalls(row.fn.name);
      };
      line.onkeydown = (event) => {
        const target = { ArrowDown: line.nextElementSibling, ArrowUp: line.previousElementSibling }[
          event.key
        ];
        if (target instanceof HTMLElement) target.focus();
        else if (event.key === "Enter" || event.key === "c") line.click();
        else return;
        event.preventDefault();
      };
      return line;
    });
    this.#body.append(...lines);
  }

  #leave() {
    setTooltip();
    this.#point(null);
  }
}
