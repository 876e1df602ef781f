// Drawing weight over time as stacked bands.

import { DAY, clockText, dayText, localShift } from "../times.js";
import { rate } from "../units.js";

/** @import { ProfileType, Timeline } from "../wire.js" */
/** @import { Band } from "./legend.js" */

export const AXIS_WIDTH = 72;
const AXIS_HEIGHT = 18;
const HEADROOM = 7;
const TICK_SPACING = 110;
const TICK_STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 30, 60, 180, 360, 720].map((minutes) => minutes * 60_000),
  ...[1, 2, 7, 30].map((days) => days * DAY),
];

/** @type {(timeline: Timeline, values: number[], step: number) => number} */
export const perSecond = ({ observed }, values, step) =>
  observed[step] > 0 ? (1e9 * values[step]) / observed[step] : 0;

/**
 * The least round number that is as large. A little may stick out, since one busy core is never exactly 1.
 * @param {number} value
 */
function roundAbove(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return (
    power * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((factor) => factor * power * 1.06 >= value) ?? 10)
  );
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {{timeline: Timeline, bands: Band[], type: ProfileType}} chart
 * @param {number} width
 * @param {number} height
 */
export function paintChart(context, { timeline, bands, type }, width, height) {
  const { start, step, observed } = timeline;
  const { color: ink, fontFamily } = getComputedStyle(context.canvas);
  const floor = height - AXIS_HEIGHT;
  const stepWidth = (width - AXIS_WIDTH) / observed.length;
  const left = (/** @type {number} */ at) =>
    AXIS_WIDTH + Math.round(at * stepWidth * devicePixelRatio) / devicePixelRatio;
  const sums = observed.map((_, at) =>
    bands.reduce((sum, band) => sum + perSecond(timeline, band.values, at), 0),
  );
  // A step that has barely begun has too few samples to set the scale.
  const longest = Math.max(...observed);
  const most = roundAbove(
    Math.max(...sums.filter((_, at) => observed[at] >= longest / 4)) || Math.max(...sums) || 1e9,
  );
  const level = (/** @type {number} */ value) => floor - (value / most) * (floor - HEADROOM);

  context.font = `11px ${fontFamily}`;
  context.fillStyle = ink;
  context.textAlign = "right";
  for (const value of [0, most / 2, most]) {
    context.globalAlpha = 0.2;
    context.fillRect(AXIS_WIDTH, Math.round(level(value)), width, 1);
    context.globalAlpha = 1;
    if (value > 0)
      context.fillText(rate(value, type), AXIS_WIDTH - 8, level(value) + 1, AXIS_WIDTH - 8);
  }

  context.textAlign = "center";
  const least = (TICK_SPACING / stepWidth) * step;
  const tick = TICK_STEPS.find((length) => length >= least) ?? least;
  const first = Math.ceil((start - localShift(start)) / tick) * tick + localShift(start);
  for (let moment = first; moment < start + step * observed.length; moment += tick) {
    const x = left((moment - start) / step);
    const isMidnight = tick >= DAY || (moment - localShift(moment)) % DAY === 0;
    context.fillRect(x, floor, 1, 4);
    if (x < width - 36)
      context.fillText(isMidnight ? dayText(moment) : clockText(moment, tick), x, floor + 12);
  }

  observed.forEach((nanos, at) => {
    const [x, barWidth] = [left(at), left(at + 1) - left(at) - (stepWidth > 6 ? 1 : 0)];
    context.globalAlpha = 0.12;
    context.fillStyle = ink;
    if (nanos === 0) context.fillRect(x, HEADROOM, left(at + 1) - x, floor - HEADROOM);
    context.globalAlpha = 0.9;
    let sum = 0;
    for (const { values, colour } of bands) {
      const bottom = level(sum);
      sum += perSecond(timeline, values, at);
      context.fillStyle = colour;
      context.fillRect(x, level(sum), barWidth, bottom - level(sum));
    }
  });
}
