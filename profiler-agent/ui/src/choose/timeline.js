// A timeline in which a span is selected, by dragging or by keyboard.

import { clamp, div, el, freshContext, span, swatch } from "../dom.js";
import { spanText, stepsIn } from "../times.js";
import { moveTooltip, setTooltip } from "../tooltip.js";
import { rate } from "../units.js";
import { AXIS_WIDTH, paintChart, perSecond } from "./chart.js";

/** @import { ProfileType, Span, Timeline } from "../wire.js" */
/** @import { Band } from "./legend.js" */

/** @typedef {[first: number, end: number]} Steps */

export class TimelineChart {
  #canvas = el("canvas");
  #window = el("div", { className: "window", hidden: true });
  #track = div("track", this.#window);
  /** @type {{timeline: Timeline, bands: Band[], type: ProfileType} | undefined} */
  #chart;
  /** @type {Steps | null} */
  #steps = null;
  /** @type {number | undefined} The step at which a drag began. */
  #anchor;
  #choose;

  /**
   * @param {string} ariaLabel
   * @param {(pick: Span | null) => void} choose
   * @param {() => void} zoomIn
   */
  constructor(ariaLabel, choose, zoomIn) {
    this.#choose = choose;
    this.element = el(
      "div",
      { className: "timeline", role: "application", tabIndex: 0, ariaLabel },
      this.#canvas,
      this.#track,
    );
    this.#track.style.left = `${AXIS_WIDTH}px`;
    this.#track.onpointerdown = (event) => {
      if (event.button !== 0 || !this.#chart) return;
      this.#track.setPointerCapture(event.pointerId);
      this.#anchor = this.#stepUnder(event);
      this.#move(event);
    };
    this.#track.onpointermove = (event) => this.#move(event);
    this.#track.onpointerleave = this.element.onblur = () => setTooltip();
    this.#track.onlostpointercapture = () => {
      this.#anchor = undefined;
      this.#commit();
    };
    this.element.onkeydown = (event) => (event.key === "Enter" ? zoomIn() : this.#press(event));
    new ResizeObserver(() => this.#paint()).observe(this.element);
  }

  /**
   * @param {{timeline: Timeline, bands: Band[], type: ProfileType}} chart
   * @param {Span | null} pick
   */
  show(chart, pick) {
    this.#chart = chart;
    if (this.#anchor === undefined) this.#mark(pick && stepsIn(chart.timeline, pick));
    this.#paint();
  }

  get #count() {
    return this.#chart?.timeline.observed.length ?? 0;
  }

  #paint() {
    const { clientWidth, clientHeight } = this.element;
    const context = freshContext(this.#canvas, clientWidth, clientHeight);
    if (this.#chart && this.#count > 0 && clientWidth > AXIS_WIDTH)
      paintChart(context, this.#chart, clientWidth, clientHeight);
  }

  /** @param {Steps | null} steps */
  #mark(steps) {
    this.#steps = steps;
    this.#window.hidden = !steps;
    const [left, right] = (steps ?? [0, 0]).map((step) =>
      clamp((100 * step) / this.#count, 0, 100),
    );
    Object.assign(this.#window.style, { left: `${left}%`, width: `${right - left}%` });
  }

  /** @param {Steps} steps */
  #span(steps) {
    const { start = 0, step = 0 } = this.#chart?.timeline ?? {};
    return /** @type {Span} */ (steps.map((at) => start + at * step));
  }

  #commit() {
    this.#choose(this.#steps && this.#span(this.#steps));
  }

  /** @param {PointerEvent} event */
  #stepUnder({ clientX }) {
    const { left, width } = this.#track.getBoundingClientRect();
    return clamp(Math.floor(((clientX - left) / width) * this.#count), 0, this.#count - 1);
  }

  /** @param {PointerEvent} event */
  #move(event) {
    if (!this.#chart || this.#count === 0) return;
    const { timeline, bands, type } = this.#chart;
    const at = this.#stepUnder(event);
    if (this.#anchor === undefined) {
      const rows = bands
        .filter(({ values }) => values[at] > 0)
        .map(({ label, colour, values }) =>
          div(
            "spread",
            span("key", swatch(colour), span("clipped", label)),
            rate(perSecond(timeline, values, at), type),
          ),
        );
      const none = timeline.observed[at] > 0 ? "No samples." : "Not observed.";
      setTooltip(
        div("strong", spanText(this.#span([at, at + 1]))),
        ...rows,
        div("muted", rows.length > 0 ? "Drag to select." : none),
      );
    } else {
      /** @type {Steps} */
      const steps = [Math.min(at, this.#anchor), Math.max(at, this.#anchor) + 1];
      this.#mark(steps);
      setTooltip(div("strong", spanText(this.#span(steps))));
    }
    moveTooltip(event);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (event.altKey || this.#count === 0 || !(by || (event.key === "Escape" && this.#steps)))
      return;
    event.preventDefault();
    if (!by) {
      this.#mark(null);
    } else if (!this.#steps) {
      this.#mark(by > 0 ? [0, 1] : [this.#count - 1, this.#count]);
    } else {
      const [first, end] = this.#steps;
      const shift = clamp(by, -first, this.#count - end);
      this.#mark(
        event.shiftKey
          ? [first, clamp(end + by, first + 1, this.#count)]
          : [first + shift, end + shift],
      );
    }
    this.#commit();
  }
}
