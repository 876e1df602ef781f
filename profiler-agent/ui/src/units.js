// Weights as people read them.

/** @import { ProfileType } from "./wire.js" */

/** @type {Record<string, [size: number, suffix: string][]>} */
const SCALES = {
  nanoseconds: [
    [3.6e12, " h"],
    [6e10, " min"],
    [1e9, " s"],
    [1e6, " ms"],
    [1e3, " µs"],
    [1, " ns"],
  ],
  bytes: [
    [2 ** 40, " TiB"],
    [2 ** 30, " GiB"],
    [2 ** 20, " MiB"],
    [2 ** 10, " KiB"],
    [1, " B"],
  ],
  count: [
    [1e9, " G"],
    [1e6, " M"],
    [1e3, " k"],
    [1, ""],
  ],
};
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {(weight: number, unit: string) => string} */
export function amount(weight, unit) {
  const scale = Object.hasOwn(SCALES, unit) ? SCALES[unit] : SCALES.count;
  const [size, suffix] = scale.find(([size]) => weight >= size) ?? scale[scale.length - 1];
  return weight === 0 ? "0" : THREE_DIGITS.format(weight / size) + suffix;
}

/**
 * Weight in a second. Time in a second is a number of cores, or of threads that wait. Below
 * `leastWhole`, that is given in thousandths.
 * @type {(perSecond: number, type: ProfileType, leastWhole?: number) => string}
 */
export function rate(perSecond, { name, unit }, leastWhole = 0.1) {
  if (unit !== "nanoseconds") return `${amount(perSecond, unit)}/s`;
  const isSmall = perSecond > 0 && perSecond < leastWhole * 1e9;
  const number = THREE_DIGITS.format(perSecond / (isSmall ? 1e6 : 1e9));
  const noun = (isSmall ? "m" : "") + (name === "cpu" ? "core" : "thread");
  return `${number} ${noun}${number === "1" ? "" : "s"}`;
}

/** @type {(part: number, whole: number) => string} */
export function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  if (share === 0 || share === 100) return `${share}%`;
  if (share < 0.005) return "<0.01%";
  return share > 99.9 && share < 100 ? ">99.9%" : `${share.toFixed(share < 1 ? 2 : 1)}%`;
}

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {ProfileType} type */
export function typeTitle({ name, unit }) {
  const words = name.replace("cpu", "CPU").replace(/[-_](?!CPU)/g, " ");
  return words[0].toUpperCase() + words.slice(1) + (unit === "nanoseconds" ? " time" : "");
}
