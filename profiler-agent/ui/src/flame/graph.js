// A flame graph that scrolls and zooms, by pointer or by keyboard.

import { functionOf, originOf } from "../data/profile.js";
import { actionsOn, description, figures, isCode } from "../describe.js";
import { button, clamp, div, el, freshContext } from "../dom.js";
import { closePopover, openPopover } from "../popover.js";
import { moveTooltip, setTooltip } from "../tooltip.js";
import { counted } from "../units.js";
import { go, showCalls } from "../view.js";
import { ROW_HEIGHT, addressOf, branchAt, layOut } from "./layout.js";
import { paint } from "./paint.js";

/** @import { Measure } from "../data/measure.js" */
/** @import { Branch } from "../data/paths.js" */
/** @import { Fn } from "../data/profile.js" */
/** @import { Box } from "./layout.js" */

/** @typedef {{root: Branch, functions: Fn[], measure: Measure, hasSelf: boolean, title: string}} Drawing With an equal title, it is the same graph of other data. */

/** How many of a zoomed frame's callers stay in sight. */
const CALLERS_IN_SIGHT = 3;

export class FlameGraph {
  #canvas = el("canvas");
  #outline = el("div", { className: "outline", hidden: true });
  #sheet = div("sheet", this.#canvas, this.#outline);
  /** @type {Drawing | undefined} */
  #drawing;
  /** @type {Branch | undefined} */
  zoomed;
  /** @type {Box[][]} */
  #rows = [];
  /** @type {Box | undefined} */
  #cursor;
  /** @type {((fn: Fn) => boolean) | null} */
  #isLit = null;
  #frameRequest = 0;
  /** The graph and zoom that are shown, and those for which the scrolling was last reset. */
  #place = "";
  #scrolledTo = "";
  #zoomField;
  #growsUp;

  /**
   * @param {string} ariaLabel
   * @param {"zoom" | "callersZoom"} zoomField Where the view holds its zoom.
   */
  constructor(ariaLabel, zoomField, { growsUp = false } = {}) {
    this.#zoomField = zoomField;
    this.#growsUp = growsUp;
    this.element = el(
      "div",
      { className: "flame", role: "application", tabIndex: 0, ariaLabel },
      this.#sheet,
    );
    this.element.onscroll = () => this.#repaint();
    this.element.onkeydown = (event) => this.#press(event);
    this.element.onpointerleave = this.element.onblur = () => this.#point(undefined);
    this.#sheet.onpointermove = (event) => this.#point(this.#boxUnder(event), event);
    this.#sheet.onclick = (event) => this.#zoomTo(this.#boxUnder(event)?.branch);
    this.#sheet.oncontextmenu = (event) =>
      this.#offer(this.#boxUnder(event), event) && event.preventDefault();
    new ResizeObserver(() => this.#layOut()).observe(this.element);
  }

  /**
   * @param {Drawing} drawing
   * @param {string} address
   */
  show(drawing, address) {
    const zoomed = branchAt(drawing.root, address, drawing.functions);
    if (zoomed === this.zoomed) return;
    const hadCursor = this.#cursor;
    this.#drawing = drawing;
    this.zoomed = zoomed;
    this.#place = `${drawing.title} ${address}`;
    this.#layOut();
    this.#point(undefined);
    if (hadCursor && this.element.matches(":focus-visible"))
      this.#moveTo(this.#rows[zoomed.depth][0]);
  }

  /** @param {((fn: Fn) => boolean) | null} isLit */
  light(isLit) {
    this.#isLit = isLit;
    this.#repaint();
  }

  /** Scrolls to the first frame that stands out, unless one is in sight. */
  reveal() {
    const { scrollTop, clientHeight } = this.element;
    const tops = this.#rows.flatMap((boxes, depth) => {
      const functions = boxes.flatMap((box) => this.#functionIn(box) ?? []);
      return functions.some((fn) => this.#isLit?.(fn)) ? this.#top(depth) : [];
    });
    const isInSight = (/** @type {number} */ top) =>
      top >= scrollTop && top + ROW_HEIGHT <= scrollTop + clientHeight;
    if (tops.length > 0 && !tops.some(isInSight))
      this.element.scrollTop = tops[0] - clientHeight / 3;
  }

  #layOut() {
    const { element, zoomed } = this;
    if (!zoomed || element.clientWidth === 0) return;
    const fromRoot = this.#growsUp
      ? element.scrollHeight - element.clientHeight - element.scrollTop
      : element.scrollTop;
    this.#rows = layOut(zoomed, element.clientWidth);
    // With room to scroll the zoomed frame's distant callers away.
    const skipped = Math.max(0, zoomed.depth - CALLERS_IN_SIGHT) * ROW_HEIGHT;
    const content = this.#rows.length * ROW_HEIGHT;
    const height =
      content <= element.clientHeight
        ? element.clientHeight
        : Math.max(content, skipped + element.clientHeight);
    this.#sheet.style.height = `${height}px`;
    const offset = this.#scrolledTo === this.#place ? fromRoot : skipped;
    this.#scrolledTo = this.#place;
    element.scrollTop = this.#growsUp ? height - element.clientHeight - offset : offset;
    this.#paint();
  }

  /** @param {number} depth */
  #top(depth) {
    return this.#growsUp ? this.#sheet.offsetHeight - (depth + 1) * ROW_HEIGHT : depth * ROW_HEIGHT;
  }

  #repaint() {
    cancelAnimationFrame(this.#frameRequest);
    this.#frameRequest = requestAnimationFrame(() => this.#paint());
  }

  #paint() {
    const { clientWidth, clientHeight, scrollTop } = this.element;
    if (!this.#drawing || !this.zoomed || clientWidth === 0) return;
    const [first, zoomDepth] = [this.#top(0) - Math.round(scrollTop), this.zoomed.depth];
    const rows = this.#rows
      .map((boxes, depth) => ({
        boxes,
        y: first + (this.#growsUp ? -depth : depth) * ROW_HEIGHT,
        isAboveZoom: depth < zoomDepth,
      }))
      .filter(({ y }) => y > -ROW_HEIGHT && y < clientHeight);
    paint(freshContext(this.#canvas, clientWidth, clientHeight), this.#drawing, rows, this.#isLit);
  }

  /** @param {MouseEvent} event */
  #boxUnder({ clientX, clientY }) {
    const { left, top, bottom } = this.#sheet.getBoundingClientRect();
    const row =
      this.#rows[Math.floor((this.#growsUp ? bottom - clientY : clientY - top) / ROW_HEIGHT)];
    return row?.find(({ x, width }) => clientX - left >= x && clientX - left < x + width);
  }

  /**
   * @param {Box | undefined} box
   * @param {{x: number, y: number}} [place] For the tooltip.
   */
  #point(box, place) {
    if (box !== this.#cursor) {
      this.#cursor = box;
      this.#outline.hidden = !box;
      setTooltip(...(box ? this.#describe(box) : []));
      if (box) {
        const top = this.#top(box.branch.depth + Number(box.isRest ?? 0));
        Object.assign(this.#outline.style, {
          left: `${box.x}px`,
          top: `${top}px`,
          width: `${box.width}px`,
        });
      }
    }
    if (box && place) moveTooltip(place);
  }

  /** @param {Box} box */
  #describe({ branch, isRest }) {
    const { functions, measure, hasSelf } = /** @type {Drawing} */ (this.#drawing);
    if (isRest) {
      const advice = branch === this.zoomed ? "The table lists them." : "Click to zoom in.";
      return [div("note", `Calls too narrow to draw. ${advice}`)];
    }
    const fn = functions[functionOf(branch.frame)];
    const self = branch.weights.map((weight, side) =>
      branch.children.reduce((rest, child) => rest - child.weights[side], weight),
    );
    /** @type {[string, number[]][]} */
    const rows = [["Total", branch.weights]];
    if (hasSelf && isCode(fn)) rows.push(["Self", self]);
    const noise = measure.isNoise(fn, "total")
      ? " · over all its calls, the change is within noise"
      : "";
    return description(
      fn,
      originOf(branch.frame),
      figures(measure, rows),
      div("muted", counted(branch.count, measure.type.counted.slice(0, -1)) + noise),
    );
  }

  /** @param {Branch | null | undefined} branch */
  #zoomTo(branch) {
    if (branch && this.#drawing)
      go({ [this.#zoomField]: addressOf(branch, this.#drawing.functions) });
  }

  /** @param {Box | undefined} box */
  #functionIn(box) {
    return box && !box.isRest ? this.#drawing?.functions[functionOf(box.branch.frame)] : undefined;
  }

  /** @param {Box | undefined} box */
  #codeIn(box) {
    const fn = this.#functionIn(box);
    return fn && isCode(fn) ? fn : undefined;
  }

  /**
   * @param {Box | undefined} box
   * @param {{x: number, y: number}} place
   */
  #offer(box, place) {
    const name = this.#codeIn(box)?.name;
    if (name === undefined) return false;
    const copy =
      navigator.clipboard && button("Copy its name", () => navigator.clipboard.writeText(name));
    const open = () =>
      (openPopover("Function", place, div("menu", ...actionsOn(name), copy)).onclick =
        closePopover);
    // Where the menu comes with the press, the release would dismiss it.
    if (this.element.matches(":active"))
      addEventListener("pointerup", () => setTimeout(open), { once: true });
    else open();
    return true;
  }

  /** @param {Box | undefined} box */
  #moveTo(box) {
    if (!box) return;
    this.#point(box);
    this.#outline.scrollIntoView({ block: "nearest" });
    const { left, bottom } = this.#outline.getBoundingClientRect();
    moveTooltip({ x: left, y: bottom - 8 });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (!this.zoomed || event.ctrlKey || event.metaKey || event.altKey) return;
    const cursor = this.#cursor ?? this.#rows[this.zoomed.depth][0];
    const { branch } = cursor;
    const boxesAt = (/** @type {number} */ depth) =>
      this.#rows[depth]?.filter((box) => !box.isRest) ?? [];
    const row = boxesAt(branch.depth);
    const beside = (/** @type {number} */ by) =>
      this.#moveTo(row[clamp(row.indexOf(cursor) + by, 0, row.length - 1)]);
    const toParent = () =>
      this.#moveTo(boxesAt(branch.depth - 1).find((box) => box.branch === branch.parent));
    const toChild = () =>
      this.#moveTo(boxesAt(branch.depth + 1).find((box) => box.branch.parent === branch));
    const name = this.#codeIn(cursor)?.name;
    /** @type {Record<string, (() => unknown) | undefined>} */
    const actions = {
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      ArrowUp: this.#growsUp ? toChild : toParent,
      ArrowDown: this.#growsUp ? toParent : toChild,
      Enter: () => this.#zoomTo(branch),
      Backspace: () => this.#zoomTo(this.zoomed?.parent),
      c: name === undefined ? undefined : () => showCalls(name),
      m: () => this.#offer(cursor, this.#outline.getBoundingClientRect()),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
