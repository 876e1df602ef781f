// The keys that work anywhere, and the list of all keys.

import { button, div, el, span } from "./dom.js";
import { closePopover, openPopover } from "./popover.js";

const KEY_HELP = {
  Anywhere: [
    ["/", "Search functions"],
    ["f", "Add a filter"],
    ["g", "Go to the graph"],
    ["t i c", "Top down, inverted, callers and callees"],
    ["1 2 3", "Table, both, graph"],
    ["o", "Own code only"],
    ["d", "Compare two selections"],
    ["r", "Refresh"],
    ["Esc", "Reset the zoom, and then the search"],
  ],
  "In a graph": [
    ["← → ↑ ↓", "Move"],
    ["Enter Backspace", "Zoom in, and out"],
    ["c", "Callers and callees of this frame"],
    ["m", "Its menu, as on a right click"],
  ],
  "In a timeline": [
    ["← →", "Move the selection, or with Shift its end"],
    ["Enter Esc", "Zoom to it, or clear it"],
  ],
};

export function showKeys() {
  const rows = Object.entries(KEY_HELP).flatMap(([place, keys]) => [
    el("h2", {}, place),
    ...keys.flatMap(([names, effect]) => [
      span("key", ...names.split(" ").map((name) => el("kbd", {}, name))),
      span("", effect),
    ]),
  ]);
  openPopover(
    "Keys",
    { x: innerWidth, y: 48 },
    div("stack", div("help", ...rows), button("Close", closePopover)),
  );
}

/** @param {Record<string, (() => unknown) | undefined>} actions By key. */
export function listenForKeys(actions) {
  addEventListener("keydown", (event) => {
    const isTaken = event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey;
    const action = actions[event.key];
    if (
      !action ||
      isTaken ||
      event.target instanceof HTMLInputElement ||
      document.querySelector(":popover-open")
    )
      return;
    event.preventDefault();
    action();
  });
}
