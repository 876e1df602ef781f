// Moments and spans, in the reader's time zone.

/** @import { Span } from "./wire.js" */

export const DAY = 86_400_000;
/** @type {Record<string, number>} */
const LETTERS = { s: 1000, m: 60_000, h: 3_600_000, d: DAY };

/** @param {string} text As `15m`. Anything else gives `NaN`. */
export function lengthOf(text) {
  const [, count, letter] = /^([1-9]\d{0,4})([smhd])$/.exec(text) ?? [];
  return Number(count) * LETTERS[letter];
}

/** @param {number} moment */
export const localShift = (moment) => new Date(moment).getTimezoneOffset() * 60_000;

/** @param {number} moment As `2027-01-02T03:12:00.000`. */
export const localIso = (moment) =>
  new Date(moment - localShift(moment)).toISOString().slice(0, -1);

/** @param {number} moment */
export const dayText = (moment) =>
  new Date(moment).toLocaleDateString("en", { month: "short", day: "numeric" });

/**
 * The time of day, as exact as a step of this length needs.
 * @type {(moment: number, step: number) => string}
 */
export const clockText = (moment, step) =>
  localIso(moment).slice(11, step < 1000 ? 23 : step < 60_000 ? 19 : 16);

/** @param {Span} span */
export function spanText([start, end]) {
  const step = end - start < 10_000 && (start % 1000 || end % 1000) ? 1 : 1000;
  const endDay = dayText(end) === dayText(start) ? "" : `${dayText(end)}, `;
  return `${dayText(start)}, ${clockText(start, step)} – ${endDay}${clockText(end, step)}`;
}

/**
 * The steps that a span touches.
 * @type {(axis: {start: number, step: number}, span: Span) => [first: number, end: number]}
 */
export function stepsIn({ start, step }, span) {
  const [from, to] = span.map((moment) => Math.max(0, (moment - start) / step));
  return [Math.floor(from), Math.ceil(to)];
}
