// Filters: the chips that show them, and the picker that adds one.

import { button, div, el, fill, span } from "../dom.js";
import { below, closePopover, openPopover } from "../popover.js";
import { patternText } from "../text.js";
import { percent } from "../units.js";
import { isOnStacks } from "../view.js";

/** @import { Filter } from "../view.js" */

/** @typedef {(name: string | null) => Promise<[string, number][]>} LabelSource */

const MOST_LISTED = 100;

/** @type {(filter: Filter, remove: () => void) => HTMLElement} */
export function chip(filter, remove) {
  const { name, op, value } = filter;
  const shown = isOnStacks(filter) ? patternText(value) : value;
  const ariaLabel = `Remove ${name} ${op} ${shown}`;
  const text = el("span", { className: "strong", title: shown }, shown || '""');
  return span("chip", span("muted", `${name} ${op}`), text, button("×", remove, { ariaLabel }));
}

/**
 * A list that typing narrows. Enter takes its first entry.
 * @param {string} placeholder
 * @param {Promise<[string, number][]>} entries
 * @param {(text: string, share: string) => HTMLElement} entry
 * @param {(typed: string) => HTMLElement[]} [more]
 */
function picker(placeholder, entries, entry, more = () => []) {
  const input = el("input", {
    type: "text",
    placeholder,
    ariaLabel: placeholder,
    spellcheck: false,
  });
  const list = div("menu", div("note", "Loading…"));
  const listed = entries.then(
    (all) => {
      const total = all.reduce((sum, [, weight]) => sum + weight, 0);
      const show = () => {
        const typed = input.value.trim();
        const found = all.filter(([text]) => text.toLowerCase().includes(typed.toLowerCase()));
        const rows = found
          .slice(0, MOST_LISTED)
          .map(([text, weight]) => entry(text, percent(weight, total)));
        const left = found.length - rows.length;
        rows.push(...(typed ? more(typed) : []));
        const note =
          left > 0 ? `${left} more: type to narrow.` : rows.length === 0 && "Nothing matches.";
        fill(list, ...rows, note && div("note", note));
      };
      input.oninput = show;
      show();
    },
    (/** @type {Error} */ error) => fill(list, div("note", error.message)),
  );
  input.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    listed.then(() => list.querySelector("button")?.click());
  };
  return div("picker", input, list);
}

/** @type {(event: Event, labels: LabelSource, choose: (name: string) => void) => HTMLElement} */
export function pickLabel(event, labels, choose) {
  const names = picker("Label", labels(null), (name) => button(name, () => choose(name)));
  return openPopover("Labels", below(event), names);
}

/** @type {(event: Event, labels: LabelSource, add: (filter: Filter) => void) => void} */
export function pickFilter(event, labels, add) {
  const box = pickLabel(event, labels, (name) => {
    const choose = (/** @type {string} */ op, /** @type {string} */ value) => () => {
      closePopover();
      add({ name, op, value });
    };
    /** @type {(text: string, share: string, ops: string[], value: string) => HTMLElement} */
    const entry = (text, share, [only, not], value) =>
      div(
        "entry",
        button(div("spread", span("clipped", text), span("muted", share)), choose(only, value)),
        button("Exclude", choose(not, value), { className: "aside", ariaLabel: `Exclude ${text}` }),
      );
    const values = picker(
      `Value of ${name}, or a regex`,
      labels(name),
      (value, share) => entry(value, share, ["=", "!="], value),
      (typed) => [entry(`Matches /${typed}/`, "", ["=~", "!~"], typed)],
    );
    fill(box, values).querySelector("input")?.focus();
  });
}
