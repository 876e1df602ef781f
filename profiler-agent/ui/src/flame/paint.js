// Drawing the boxes of a flame graph.

import { INLINED, RESTORED, functionOf, originOf } from "../data/profile.js";
import { spellings } from "../text.js";
import { FRAME_INK, diffColour, functionColour, isDark } from "./colours.js";
import { ROW_HEIGHT } from "./layout.js";

/** @import { Fn } from "../data/profile.js" */
/** @import { Drawing } from "./graph.js" */
/** @import { Box } from "./layout.js" */

const BOX_HEIGHT = ROW_HEIGHT - 1;
const LABEL_MARGIN = 4;
const NARROWEST_LABELLED = 30;

/** @type {WeakMap<Fn, {colours: string[], labels?: [text: string, width: number][]}>} */
const looks = new WeakMap();

/** @param {Fn} fn */
function lookOf(fn) {
  let look = looks.get(fn);
  if (!look) looks.set(fn, (look = { colours: [] }));
  return look;
}

/**
 * The longest spelling that fits, or else the start of the shortest.
 * @type {(context: CanvasRenderingContext2D, fn: Fn, room: number) => string}
 */
function labelOf(context, fn, room) {
  const labels = (lookOf(fn).labels ??= spellings(fn.name).map((text) => [
    text,
    context.measureText(text).width,
  ]));
  const [text, width] = labels.find(([, width]) => width <= room) ?? labels[labels.length - 1];
  const letters = Math.floor((text.length * room) / width);
  if (width <= room || letters < 6) return text.slice(0, letters);
  return `${text.slice(0, letters - 1)}…`;
}

/** @type {(context: CanvasRenderingContext2D, x: number, y: number, width: number) => void} */
function hatch(context, x, y, width) {
  context.save();
  context.beginPath();
  context.rect(x, y, width, BOX_HEIGHT);
  context.clip();
  context.beginPath();
  for (let from = x - BOX_HEIGHT; from < x + width; from += 7) {
    context.moveTo(from, y + BOX_HEIGHT);
    context.lineTo(from + BOX_HEIGHT, y);
  }
  context.globalAlpha *= 0.2;
  context.lineWidth = 2;
  context.stroke();
  context.restore();
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Drawing} drawing
 * @param {{boxes: Box[], y: number, isAboveZoom: boolean}[]} rows
 * @param {((fn: Fn) => boolean) | null} isLit Which functions stand out, if any do.
 */
export function paint(context, { functions, measure }, rows, isLit) {
  const dark = isDark();
  const { color: ink, fontFamily } = getComputedStyle(context.canvas);
  const fonts = [`12px ${fontFamily}`, `italic 12px ${fontFamily}`];
  const snap = (/** @type {number} */ x) => Math.round(x * devicePixelRatio) / devicePixelRatio;
  let font = "";

  /** @type {(box: Box, y: number, isAboveZoom: boolean) => void} */
  function paintBox(box, y, isAboveZoom) {
    const { frame, weights } = box.branch;
    const [fn, origin] = [functions[functionOf(frame)], originOf(frame)];
    const x = snap(box.x);
    const width = snap(box.x + box.width) - x - (box.width > 3 ? 1 : 0);
    const fade = isLit ? (isLit(fn) ? 1 : 0.22) : isAboveZoom ? 0.4 : 1;
    if (box.isRest) {
      context.globalAlpha = 0.1;
      context.fillStyle = ink;
      context.fillRect(x, y, width, BOX_HEIGHT);
      return;
    }
    const isPale = origin !== 0;
    context.fillStyle = measure.isDiff
      ? diffColour(fn, weights, measure, dark)
      : (lookOf(fn).colours[2 * Number(isPale) + Number(dark)] ??= functionColour(
          fn,
          isPale,
          dark,
        ));
    context.globalAlpha = fade;
    context.fillRect(x, y, width, BOX_HEIGHT);
    context.strokeStyle = FRAME_INK;
    if (fn.kind === "truncated" || fn.kind === "gap") hatch(context, x, y, width);
    if (origin === RESTORED && width > 3) {
      context.globalAlpha = 0.6 * fade;
      context.setLineDash([3, 2]);
      context.strokeRect(x + 0.5, y + 0.5, width - 1, BOX_HEIGHT - 1);
      context.setLineDash([]);
    }
    if (width < NARROWEST_LABELLED) return;
    const wanted = fonts[Number(origin === INLINED)];
    if (font !== wanted) context.font = font = wanted;
    context.globalAlpha = fade < 1 ? 0.7 : 1;
    context.fillStyle = fade < 1 ? ink : FRAME_INK;
    const room = width - 2 * LABEL_MARGIN;
    context.fillText(labelOf(context, fn, room), x + LABEL_MARGIN, y + BOX_HEIGHT / 2 + 0.5, room);
  }

  for (const { boxes, y, isAboveZoom } of rows)
    for (const box of boxes) paintBox(box, y, isAboveZoom);
}
