// The controls above the results, and the legend below them.

import { button, div, el, refill, segments, span, swatch } from "./dom.js";
import { KINDS, changeColour, isDark, kindColour } from "./flame/colours.js";
import { searchPattern } from "./text.js";
import { spanText } from "./times.js";
import { amount, counted, percent, rate } from "./units.js";
import { UNZOOMED, currentView, filterStacks, go } from "./view.js";

/** @import { Measure } from "./data/measure.js" */
/** @import { Profile } from "./data/profile.js" */
/** @import { View } from "./view.js" */

const NOT_OWN = "library,runtime,kernel";

/** @param {string} graph */
export function showGraph(graph) {
  go({ graph, ...UNZOOMED, ...(currentView().panes === "table" && { panes: "both" }) });
}

export const toggleOwnCode = () =>
  go({ fold: currentView().fold === NOT_OWN ? "" : NOT_OWN, ...UNZOOMED });

export class Toolbar {
  search = el("input", {
    type: "search",
    placeholder: "Search functions  /",
    ariaLabel: "Search functions",
    spellcheck: false,
  });
  #matches = div("bar matches");
  #modes = div("bar");
  element = div("bar toolbar", this.search, this.#matches, this.#modes);

  /** @param {() => void} leave Moves the focus on to the results. */
  constructor(leave) {
    this.search.oninput = () =>
      go({ search: this.search.value }, { replaces: currentView().search !== "" });
    this.search.onkeydown = (event) => {
      if (event.key === "Escape" && !this.search.value) this.search.blur();
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      leave();
    };
  }

  /**
   * @param {View} view
   * @param {Measure} measure
   * @param {string} matched What the search has found.
   */
  show(view, measure, matched) {
    if (this.search.value !== view.search) this.search.value = view.search;
    const pattern = searchPattern(view.search.trim());
    refill(
      this.#matches,
      matched && el("span", { className: "muted", role: "status" }, matched),
      matched &&
        button("Only these", () => filterStacks("has", pattern), {
          title: "Keep only the stacks with a match",
        }),
      matched &&
        button("Hide these", () => filterStacks("lacks", pattern), {
          title: "Leave out the stacks with a match",
        }),
    );
    const isTime = measure.type.unit === "nanoseconds";
    /** @type {[string, string, string][]} */
    const measures = [
      [
        "rate",
        measure.type.name === "cpu" ? "Cores" : "Rate",
        "Divided by the time observed: for services that run on",
      ],
      ["share", "Share", "As a part of each side: for loads that differ"],
      ["amount", isTime ? "Time" : "Amount", "As it is: for two runs of the same work"],
    ];
    refill(
      this.#modes,
      measure.isDiff &&
        segments("Measure", measures.slice(Number(!measure.hasRate)), measure.name, (measure) =>
          go({ measure }),
        ),
      button("Own code", toggleOwnCode, {
        ariaPressed: String(view.fold === NOT_OWN),
        title: "Fold all other code into its callers (o)",
      }),
      segments(
        "Graph",
        [
          ["down", "Top down", "From the roots (t)"],
          ["up", "Inverted", "From the leaves (i)"],
          ["calls", "Callers & callees", "Around one function (c)"],
        ],
        view.graph,
        showGraph,
      ),
      segments(
        "Panes",
        [
          ["table", "Table", "Only the table (1)"],
          ["both", "Both", "The table and the graph (2)"],
          ["graph", "Graph", "Only the graph (3)"],
        ],
        view.panes,
        (panes) => go({ panes }),
      ),
    );
  }
}

/** @type {(view: View, measure: Measure) => import("./dom.js").Content[]} */
export function colourKey(view, { isDiff, judged }) {
  const folded = view.fold.split(",").filter(Boolean);
  const kinds = KINDS.map(({ kind, label }) => {
    const isShown = !folded.includes(kind);
    const fold = (isShown ? [...folded, kind] : folded.filter((other) => other !== kind)).join();
    const title = isShown ? "Fold into its callers" : "Show again";
    return button(span("key", swatch(kindColour(kind)), label), () => go({ fold, ...UNZOOMED }), {
      className: isShown ? "quiet" : "quiet folded",
      title,
    });
  });
  const marks = (isDiff ? [] : ["inlined", "restored", "truncated"]).map((mark) =>
    span(`mark ${mark}`, mark),
  );
  const scale = [-1, -0.3, 0, 0.3, 1].map((change) => swatch(changeColour(change, isDark())));
  const noise = judged ? "pale within noise" : "noise is not judged";
  return [
    ...kinds,
    ...marks,
    isDiff &&
      span("key", span("muted", "less"), span("scale", ...scale), span("muted", `more · ${noise}`)),
  ];
}

/** @type {(profile: Profile, measure: Measure) => HTMLElement[]} */
export function summary({ sides, pruned }, { type, isDiff }) {
  return sides.map(
    ({ start, end, observed, count, weight, truncated, unnamed, lost, damaged }, side) => {
      const facts = [
        amount(weight, type.unit),
        observed > 0 && rate((1e9 * weight) / observed, type),
        counted(count, type.counted.slice(0, -1)),
        !isDiff && `${percent(weight - truncated, weight)} of stacks whole`,
        !isDiff && `${percent(weight - unnamed, weight)} fully named`,
        lost > 0 && `${counted(lost, type.lost.slice(0, -1))} lost`,
        damaged > 0 && `${counted(damaged, "damaged block")} left out`,
        pruned && side === sides.length - 1 && "lightest calls not drawn",
      ];
      const name = isDiff ? ["Baseline: ", "Compared: "][side] : "";
      return el(
        "span",
        { className: "summary", title: spanText([start, end]) },
        name + facts.filter(Boolean).join(" · "),
      );
    },
  );
}
