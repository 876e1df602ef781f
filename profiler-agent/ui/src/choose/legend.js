// The bands of a timeline: their colours, and the legend that filters by them.

import { groupName } from "../data/profile.js";
import { button, el, span, swatch } from "../dom.js";
import { stepsIn } from "../times.js";
import { percent } from "../units.js";

/** @import { Filter } from "../view.js" */
/** @import { Span, Timeline } from "../wire.js" */

/** @typedef {Timeline["bands"][0] & {label: string, colour: string, total: number}} Band */

const BAND_COLOURS = [
  "#5b8def",
  "#2fb5a0",
  "#e9a23b",
  "#d96aa7",
  "#8f7be8",
  "#8bb843",
  "#e5735a",
  "#4bb4dd",
];
const REST_COLOUR = "#939aa5";

/** @type {Map<string, string>} */
const givenColours = new Map();

/**
 * A value keeps its colour from one answer to the next, unless a heavier one has it.
 * Its total is that of the picked span.
 * @type {(timeline: Timeline, by: string, pick: Span | null) => Band[]}
 */
export function colourBands(timeline, by, pick) {
  const { bands } = timeline;
  const picked = pick ? stepsIn(timeline, pick) : [];
  const free = new Set(BAND_COLOURS);
  const kept = bands.map(({ name }) => {
    const colour = name === null ? REST_COLOUR : givenColours.get(name);
    return name === null || (colour && free.delete(colour)) ? colour : undefined;
  });
  return bands.map((band, at) => {
    const colour = kept[at] ?? [...free][0];
    free.delete(colour);
    if (band.name !== null) givenColours.set(band.name, colour);
    const label = band.name === null ? "all others" : groupName(band.name, by);
    return {
      ...band,
      label,
      colour,
      total: band.values.slice(...picked).reduce((a, b) => a + b, 0),
    };
  });
}

/** @type {(bands: Band[], by: string, add: (filter: Filter) => void) => HTMLElement[]} */
export function legendEntries(bands, by, add) {
  const whole = bands.reduce((sum, band) => sum + band.total, 0);
  return bands.map(({ name, label, colour, total }) => {
    const content = span(
      "key",
      swatch(colour),
      span("clipped", label),
      span("muted", percent(total, whole)),
    );
    const filter = (/** @type {MouseEvent} */ event) =>
      add({ name: by, op: event.shiftKey ? "!=" : "=", value: name ?? "" });
    return button(content, filter, {
      className: "quiet",
      disabled: name === null,
      title: "Click for only this, Shift-click to exclude it",
    });
  });
}

/** In place of a timeline, for a profile whose samples have no times. */
export function shareBar(/** @type {Band[]} */ bands) {
  const parts = bands.map(({ label, colour, total }) => {
    const part = el("span", { title: label });
    Object.assign(part.style, { background: colour, flexGrow: String(total) });
    return part;
  });
  return el("div", { className: "shares", ariaHidden: "true" }, ...parts);
}
