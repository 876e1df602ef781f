// Making elements. Strings become text nodes, so no name is ever read as markup.

import { printable } from "./text.js";

/** @typedef {Node | string | false | null | undefined} Content */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} [properties]
 * @param {Content[]} contents
 * @returns {NoInfer<HTMLElementTagNameMap[Tag]>}
 */
export function el(tag, properties = {}, ...contents) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  return fill(element, ...contents);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Content[]} contents
 */
export function fill(parent, ...contents) {
  const present = contents.flatMap((content) => (content ? [content] : []));
  parent.replaceChildren(...present.map((at) => (typeof at === "string" ? printable(at) : at)));
  return parent;
}

/** @type {(className: string, ...contents: Content[]) => HTMLDivElement} */
export const div = (className, ...contents) => el("div", { className }, ...contents);

/** @type {(className: string, ...contents: Content[]) => HTMLSpanElement} */
export const span = (className, ...contents) => el("span", { className }, ...contents);

/**
 * @param {Content} content
 * @param {(event: MouseEvent) => void} onclick
 * @param {Partial<HTMLButtonElement>} [properties]
 */
export function button(content, onclick, properties = {}) {
  return el("button", { type: "button", onclick, ...properties }, content);
}

/** @param {string} colour */
export function swatch(colour) {
  const element = span("swatch");
  element.style.background = colour;
  return element;
}

/**
 * Buttons of which one is pressed.
 * @template {string} Value
 * @param {string} ariaLabel
 * @param {[value: Value, label: string, title: string][]} options
 * @param {Value} chosen
 * @param {(value: Value) => void} choose
 */
export function segments(ariaLabel, options, chosen, choose) {
  const buttons = options.map(([value, label, title]) =>
    button(label, () => choose(value), { title, ariaPressed: String(value === chosen) }),
  );
  return el("div", { className: "segments", role: "group", ariaLabel }, ...buttons);
}

/**
 * Fills `parent` anew, and gives the focus to the control that takes the place of the one that had it.
 * @param {Element} parent
 * @param {Content[]} contents
 */
export function refill(parent, ...contents) {
  const controls = () => [...parent.querySelectorAll("button")];
  const at = controls().findIndex((control) => control === document.activeElement);
  fill(parent, ...contents);
  controls()[Math.min(at, controls().length - 1)]?.focus();
}

/**
 * A cleared context for drawing in CSS pixels, sharp on any screen.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function freshContext(canvas, width, height) {
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
  }
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  // Without ligatures, which turn the x of 0x1f into a sign.
  context.textRendering = "optimizeSpeed";
  context.textBaseline = "middle";
  return context;
}

/** @type {(value: number, least: number, most: number) => number} */
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
