// The colours of frames, in the light theme and the dark.

import { hash } from "../text.js";

/** @import { Measure } from "../data/measure.js" */
/** @import { Fn } from "../data/profile.js" */
/** @import { CodeKind } from "../wire.js" */

/** @type {{kind: CodeKind, label: string}[]} */
export const KINDS = [
  { kind: "own", label: "Own code" },
  { kind: "library", label: "Library" },
  { kind: "runtime", label: "Runtime" },
  { kind: "kernel", label: "Kernel" },
];

/** @type {Record<Fn["kind"], [chroma: number, hue: number]>} */
const TINTS = {
  own: [0.125, 68],
  library: [0.075, 243],
  runtime: [0.085, 312],
  kernel: [0.095, 160],
  truncated: [0.12, 20],
  group: [0.008, 260],
  gap: [0.008, 260],
};

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  const { theme } = document.documentElement.dataset;
  return theme ? theme === "dark" : systemIsDark.matches;
}

/** @param {() => void} listener */
export const whenSystemThemeChanges = (listener) =>
  systemIsDark.addEventListener("change", listener);

/** Frames are light in both themes, since dark amber is brown. */
export const FRAME_INK = "#14171c";

/**
 * @param {number} chroma
 * @param {number} hue
 * @param {number} darker Than the usual, which is zero.
 * @param {boolean} dark
 */
const tone = (chroma, hue, darker, dark) =>
  `oklch(${(dark ? 0.73 : 0.83) - darker} ${chroma} ${hue})`;

/** @param {Fn["kind"]} kind */
export const kindColour = (kind) => tone(...TINTS[kind], 0.08, false);

/**
 * Each function has its own shade, so that neighbours differ.
 * @type {(fn: Fn, isPale: boolean, dark: boolean) => string}
 */
export function functionColour({ kind, name }, isPale, dark) {
  const [chroma, hue] = TINTS[kind];
  if (kind === "group" || kind === "gap") return tone(chroma, hue, dark ? 0.03 : -0.08, dark);
  const bits = hash(name);
  const [turn, shade] = [bits >>> 24, (bits >>> 12) & 255].map((byte) => byte / 255 - 0.5);
  return tone(
    isPale ? chroma / 2 : chroma,
    hue + 20 * turn,
    0.05 * shade - (isPale ? 0.075 : 0),
    dark,
  );
}

/** @type {(change: number, dark: boolean) => string} From -1, all gone, to 1, all new. */
export function changeColour(change, dark) {
  const strength = Math.abs(change) ** 0.65;
  return tone(
    0.14 * strength,
    change > 0 ? 25 : 250,
    dark ? 0.11 - 0.1 * strength : 0.19 * strength - 0.1,
    dark,
  );
}

/** @type {(fn: Fn, weights: number[], measure: Measure, dark: boolean) => string} */
export function diffColour(fn, weights, measure, dark) {
  const change = measure.change(weights) / Math.max(...measure.values(weights));
  return changeColour(measure.isNoise(fn, "total") ? change / 12 : change, dark);
}
