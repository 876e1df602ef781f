// What one side selects: its range, its filters and its timeline.

import { Load, queryOf, rangeOf } from "../data/load.js";
import { button, div, el, fill, refill, span } from "../dom.js";
import { closePopover } from "../popover.js";
import { spanText } from "../times.js";
import { typeTitle } from "../units.js";
import { UNZOOMED, go, withFilter } from "../view.js";
import { chip, pickFilter, pickLabel } from "./filters.js";
import { colourBands, legendEntries, shareBar } from "./legend.js";
import { pickRange, rangeText } from "./range.js";
import { TimelineChart } from "./timeline.js";

/** @import { Scene } from "../data/load.js" */
/** @import { Choice, Filter } from "../view.js" */
/** @import { Timeline } from "../wire.js" */

/**
 * A label's own filters must not hide its other values.
 * @type {(scene: Scene, choice: Choice) => import("./filters.js").LabelSource}
 */
const labelsOf = (scene, choice) => (name) => {
  const filters = choice.filters.filter((filter) => filter.name !== name);
  return scene.backend.labels({ ...queryOf(scene, choice), filters }, name);
};

/** @param {string} by */
function groupBy(by) {
  closePopover();
  go({ by, ...UNZOOMED });
}

export class ChoicePanel {
  #bar = div("bar");
  #plot = div("plot");
  #legend = div("legend");
  /** @type {Load<Timeline>} */
  #load = new Load();
  /** @type {Choice | null} */
  #choice = null;
  #field;
  #chart;

  /** @param {"choice" | "base"} field */
  constructor(field) {
    this.#field = field;
    const ariaLabel = field === "base" ? "Baseline" : "Selection";
    this.#chart = new TimelineChart(
      `${ariaLabel} timeline`,
      (pick) => this.#change({ pick }),
      () => this.#zoomIn(),
    );
    this.element = el(
      "section",
      { className: "choice card", ariaLabel },
      this.#bar,
      this.#plot,
      this.#legend,
    );
  }

  /** @param {Partial<Choice>} changes */
  #change(changes) {
    go({ [this.#field]: { ...this.#choice, ...changes } });
  }

  #zoomIn() {
    if (this.#choice?.pick) this.#change({ range: this.#choice.pick, pick: null });
  }

  /** @param {Filter} filter */
  #add(filter) {
    this.#change({ filters: withFilter(this.#choice?.filters ?? [], filter) });
  }

  /** @param {Scene} scene */
  show(scene) {
    const { view, backend, type } = scene;
    const choice = (this.#choice = view[this.#field]);
    this.element.hidden = !choice;
    if (!choice) return;
    this.#showBar(scene, choice);

    const query = { ...queryOf(scene, choice), span: rangeOf(scene, choice) };
    const timeline = this.#load.read(scene, [query, view.by], (signal) =>
      backend.timeline(query, view.by, signal),
    );
    if (!timeline) return;
    const bands = timeline instanceof Error ? [] : colourBands(timeline, view.by, choice.pick);
    const regroup = (/** @type {Event} */ event) =>
      pickLabel(event, labelsOf(scene, choice), groupBy);
    refill(
      this.#legend,
      button(`${typeTitle(type)} by ${view.by}`, regroup, { className: "quiet opens muted" }),
      ...legendEntries(bands, view.by, (filter) => this.#add(filter)),
    );
    if (timeline instanceof Error || timeline.observed.length === 0) {
      fill(
        this.#plot,
        div(
          "timeline blank",
          timeline instanceof Error ? timeline.message : "No data in this range",
        ),
      );
    } else if (backend.file?.step === 0) {
      fill(this.#plot, shareBar(bands));
    } else {
      if (!this.#chart.element.isConnected) fill(this.#plot, this.#chart.element);
      this.#chart.show({ timeline, bands, type }, choice.pick);
    }
  }

  /** @type {(scene: Scene, choice: Choice) => void} */
  #showBar = (scene, choice) => {
    const { view, backend } = scene;
    const { range, pick, filters } = choice;
    const labels = labelsOf(scene, choice);
    /** @param {Choice["range"]} range */
    const setRange = (range) => {
      this.#change({ range, pick: null });
      if (typeof range === "string" && !backend.file) scene.refresh();
    };
    const rangeControl = backend.file
      ? typeof range !== "string" && button("Whole recording", () => setRange("15m"))
      : button(rangeText(range), (event) => pickRange(event, rangeOf(scene, choice), setRange), {
          className: "opens",
        });
    refill(
      this.#bar,
      view.base && span("tag", this.#field === "base" ? "Baseline" : "Compared"),
      button("+ Filter", (event) => pickFilter(event, labels, (filter) => this.#add(filter)), {
        className: "filter",
      }),
      ...filters.map((filter) =>
        chip(filter, () => this.#change({ filters: filters.filter((other) => other !== filter) })),
      ),
      span("grow"),
      pick &&
        span(
          "chip picked",
          spanText(pick),
          button("Zoom", () => this.#zoomIn(), {
            className: "strong",
            title: "Zoom the timeline to this span",
          }),
          button("×", () => this.#change({ pick: null }), { ariaLabel: "Clear the selected time" }),
        ),
      rangeControl,
    );
  };
}
