// All that the reader has chosen. It lives in the address's fragment, so a link holds all of it.

import { lengthOf } from "./times.js";

/** @import { Span } from "./wire.js" */

/**
 * A test of a label or, with `has` and `lacks`, of the functions in a stack.
 * @typedef {{name: string, op: string, value: string}} Filter
 */

/**
 * @typedef {object} Choice
 * @property {string | Span} range What the timeline shows: a length up to now, or a span.
 * @property {Span | null} pick The part of it that is selected.
 * @property {Filter[]} filters
 */

/** The parts that are plain text, with their defaults. */
const PLAIN = {
  type: "cpu",
  by: "service_name",
  /** `down`, `up`, or `calls` for the callers and callees of `fn`. */
  graph: "down",
  fn: "",
  zoom: "",
  callersZoom: "",
  search: "",
  /** The kinds of code that are folded into their callers, with commas. */
  fold: "",
  /** A column, with `-` before it for the other order. */
  sort: "self",
  /** `both`, `graph` or `table`. */
  panes: "both",
  measure: "",
};
const DEFAULT_RANGE = "15m";
export const UNZOOMED = { zoom: "", callersZoom: "" };

/** @typedef {typeof PLAIN & {choice: Choice, base: Choice | null}} View */

/** @param {Filter} filter */
export const isOnStacks = ({ op }) => op === "has" || op === "lacks";

/** @param {string | null} text */
function readSpan(text) {
  const [, start, end] = (/^(\d{1,13})-(\d{1,13})$/.exec(text ?? "") ?? []).map(Number);
  return start < end ? /** @type {Span} */ ([start, end]) : null;
}

/** @type {(text: string) => Filter[]} */
function readFilter(text) {
  const [, name, op, value] = /^(.+?) (=|!=|=~|!~|has|lacks) (.*)$/s.exec(text) ?? [];
  return name ? [{ name, op, value }] : [];
}

/** @type {(fields: URLSearchParams, prefix: string) => Choice} */
function readChoice(fields, prefix) {
  const range = fields.get(`${prefix}range`) ?? "";
  return {
    range: lengthOf(range) ? range : (readSpan(range) ?? DEFAULT_RANGE),
    pick: readSpan(fields.get(`${prefix}pick`)),
    filters: fields.getAll(`${prefix}where`).flatMap(readFilter),
  };
}

/** @type {(fields: URLSearchParams, prefix: string, choice: Choice) => void} */
function writeChoice(fields, prefix, { range, pick, filters }) {
  if (prefix || range !== DEFAULT_RANGE) fields.set(`${prefix}range`, [range].flat().join("-"));
  if (pick) fields.set(`${prefix}pick`, pick.join("-"));
  for (const { name, op, value } of filters)
    fields.append(`${prefix}where`, `${name} ${op} ${value}`);
}

/** @returns {View} */
export function currentView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const plain = Object.entries(PLAIN).map(([key, usual]) => [key, fields.get(key) ?? usual]);
  return {
    .../** @type {typeof PLAIN} */ (Object.fromEntries(plain)),
    choice: readChoice(fields, ""),
    base: fields.has("base.range") ? readChoice(fields, "base.") : null,
  };
}

/** @param {View} view */
export function linkTo(view) {
  const fields = new URLSearchParams();
  writeChoice(fields, "", view.choice);
  if (view.base) writeChoice(fields, "base.", view.base);
  for (const key of /** @type {(keyof typeof PLAIN)[]} */ (Object.keys(PLAIN))) {
    if (view[key] !== PLAIN[key]) fields.set(key, view[key]);
  }
  const link = new URL(location.href);
  link.hash = String(fields);
  return link.href;
}

/**
 * Changes the view. The browser's Back undoes that, unless it `replaces` the last change.
 * @param {Partial<View>} changes
 */
export function go(changes, { replaces = false } = {}) {
  const link = linkTo({ ...currentView(), ...changes });
  history[replaces || link === location.href ? "replaceState" : "pushState"](null, "", link);
  showAgain();
}

/** @type {(range: Choice["range"], now: number) => Span} */
export const spanOf = (range, now) =>
  typeof range === "string" ? [now - lengthOf(range), now] : range;

/**
 * `filters` and one more, less those that it contradicts or repeats.
 * @type {(filters: Filter[], added: Filter) => Filter[]}
 */
export function withFilter(filters, added) {
  const isSole = added.op === "=" || added.op === "has";
  const isOutdone = (/** @type {Filter} */ old) =>
    old.name === added.name && (old.value === added.value || (isSole && old.op === added.op));
  return [...filters.filter((old) => !isOutdone(old)), added];
}

/**
 * Keeps, on both sides, only the stacks that have or lack a function.
 * @type {(op: "has" | "lacks", pattern: string) => void}
 */
export function filterStacks(op, pattern) {
  const { choice, base } = currentView();
  const added = { name: "stack", op, value: pattern };
  const narrow = (/** @type {Choice} */ side) => ({
    ...side,
    filters: withFilter(side.filters, added),
  });
  go({
    choice: narrow(choice),
    base: base && narrow(base),
    search: "",
    ...(op === "lacks" && UNZOOMED),
  });
}

/** @param {string} fn */
export function showCalls(fn) {
  go({
    graph: "calls",
    fn,
    ...UNZOOMED,
    ...(currentView().panes === "table" && { panes: "both" }),
  });
}

/** Has every part of the page bring itself up to date. */
export const showAgain = () => dispatchEvent(new Event("showagain"));
