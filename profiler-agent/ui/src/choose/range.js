// Choosing the time that a timeline shows.

import { button, div, el } from "../dom.js";
import { below, closePopover, openPopover } from "../popover.js";
import { localIso, spanText } from "../times.js";
import { counted } from "../units.js";

/** @import { Choice } from "../view.js" */
/** @import { Span } from "../wire.js" */

const USUAL_RANGES = ["1m", "5m", "15m", "1h", "6h", "24h", "7d", "14d"];
/** @type {Record<string, string>} */
const UNIT_WORDS = { s: "second", m: "minute", h: "hour", d: "day" };

/** @param {Choice["range"]} range */
export function rangeText(range) {
  if (typeof range !== "string") return spanText(range);
  return `Last ${counted(parseInt(range), UNIT_WORDS[range.slice(-1)]).replace(/^1 /, "")}`;
}

/** @type {(event: Event, shown: Span, choose: (range: Choice["range"]) => void) => void} */
export function pickRange(event, shown, choose) {
  const take = (/** @type {Choice["range"]} */ range) => {
    closePopover();
    choose(range);
  };
  const [from, to] = shown.map((moment) =>
    el("input", {
      type: "datetime-local",
      step: "1",
      required: true,
      min: "1971-01-01T00:00",
      max: "2200-01-01T00:00",
      value: localIso(moment).slice(0, 19),
    }),
  );
  const form = el(
    "form",
    { className: "stack" },
    el("label", {}, "From", from),
    el("label", {}, "To", to),
  );
  form.append(el("button", { className: "primary" }, "Apply"));
  const entered = () =>
    /** @type {Span} */ ([from, to].map((input) => new Date(input.value).getTime()));
  form.oninput = () =>
    to.setCustomValidity(entered()[0] < entered()[1] ? "" : "The end must be after the start.");
  form.onsubmit = (submission) => {
    submission.preventDefault();
    take(entered());
  };
  const usual = USUAL_RANGES.map((range) => button(rangeText(range), () => take(range)));
  openPopover("Time range", below(event), div("ranges", div("menu", ...usual), form));
}
