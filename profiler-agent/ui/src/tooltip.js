// The one tooltip. It is also what a screen reader says of the frame under the cursor.

import { clamp, el, fill } from "./dom.js";

const TOOLTIP_GAP = 14;

export const tooltip = el("div", {
  className: "tooltip",
  role: "tooltip",
  ariaLive: "polite",
  hidden: true,
});

/** @param {import("./dom.js").Content[]} contents */
export function setTooltip(...contents) {
  fill(tooltip, ...contents).hidden = contents.length === 0;
}

/** @param {{x: number, y: number}} point In the window. */
export function moveTooltip({ x, y }) {
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = clamp(x + TOOLTIP_GAP, 4, document.documentElement.clientWidth - width - 4);
  const top = y + TOOLTIP_GAP + height < innerHeight ? y + TOOLTIP_GAP : y - TOOLTIP_GAP - height;
  tooltip.style.translate = `${left}px ${Math.max(4, top)}px`;
}
