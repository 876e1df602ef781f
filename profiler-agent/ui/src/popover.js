// Menus and pickers that float over the page, one at a time.

import { clamp, el } from "./dom.js";
import { setTooltip } from "./tooltip.js";

/** @import { Content } from "./dom.js" */

export function closePopover() {
  /** @type {HTMLElement | null} */ (document.querySelector(":popover-open"))?.hidePopover();
}

/**
 * Up and Down move among its controls. Closing it gives the focus back.
 * @param {string} ariaLabel
 * @param {{x: number, y: number}} point In the window.
 * @param {Content[]} contents
 */
export function openPopover(ariaLabel, { x, y }, ...contents) {
  setTooltip();
  const box = el(
    "div",
    { className: "popover", popover: "auto", role: "dialog", ariaLabel },
    ...contents,
  );
  const controls = () =>
    /** @type {HTMLElement[]} */ ([...box.querySelectorAll("input, button:not(.aside)")]);
  box.ontoggle = (event) => event.newState === "closed" && box.remove();
  box.onkeydown = (event) => {
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move || (event.target instanceof HTMLInputElement && event.target.type !== "text")) return;
    event.preventDefault();
    const all = controls();
    all.at((all.findIndex((control) => control === event.target) + move) % all.length)?.focus();
  };
  document.body.append(box);
  box.showPopover();
  box.style.left = `${clamp(x, 4, document.documentElement.clientWidth - box.offsetWidth - 4)}px`;
  box.style.top = `${clamp(y, 4, innerHeight - box.offsetHeight - 4)}px`;
  controls()[0]?.focus();
  return box;
}

/** @param {Event} event On the control that opens a popover. */
export function below({ currentTarget }) {
  const { left, bottom } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
  return { x: left, y: bottom + 4 };
}
