// The pane of flame graphs: one from the roots or the leaves, or two around a function.

import { Load, memo } from "./data/load.js";
import { Branch, foldKinds, shapedPaths } from "./data/paths.js";
import { addFrame, functionOf } from "./data/profile.js";
import { actionsOn, figures, isCode, placeOf } from "./describe.js";
import { button, div, el, fill, refill, span } from "./dom.js";
import { FlameGraph } from "./flame/graph.js";
import { failure, notice } from "./states.js";
import { percent } from "./units.js";
import { UNZOOMED, go } from "./view.js";

/** @import { Row } from "./data/flat.js" */
/** @import { Scene } from "./data/load.js" */
/** @import { Measure } from "./data/measure.js" */
/** @import { Fn, Profile } from "./data/profile.js" */
/** @import { Shape } from "./wire.js" */

/**
 * @typedef {object} Result
 * @property {Profile} profile
 * @property {Measure} measure
 * @property {Row[]} rows
 * @property {(shape: Shape, signal: AbortSignal) => Promise<Profile>} ask
 * @property {unknown} key What `ask` asks about.
 */

const ROOT_NAMES = {
  down: "all",
  up: "all, from the leaves",
  callers: "callers",
  callees: "callees",
};

/** One graph, and the data of its shape. */
class ShapedGraph {
  /** @type {Load<Profile>} */
  #load = new Load();

  /** @param {FlameGraph} graph */
  constructor(graph) {
    this.graph = graph;
  }

  #draw = memo(
    /** @type {(whole: Profile, measure: Measure, fold: string, kind: Shape["kind"], name: string) => import("./flame/graph.js").Drawing} */
    (whole, measure, fold, kind, name) => {
      const profile = foldKinds(whole, fold.split(",").filter(Boolean));
      const functions = [...profile.functions];
      const root = new Branch(
        null,
        addFrame(functions, { name: ROOT_NAMES[kind], kind: "group" }),
        measure.scales,
      );
      const shape = kind === "down" || kind === "up" ? { kind } : { kind, name };
      for (const path of shapedPaths(profile, shape)) root.add(path);
      return {
        root,
        functions,
        measure,
        hasSelf: kind === "down" || kind === "callees",
        title: `${kind} ${name}`,
      };
    },
  );

  /** @type {(scene: Scene, result: Result, shape: Shape) => import("./flame/graph.js").Drawing | Error | undefined} */
  drawing = (scene, { profile, measure, ask, key }, shape) => {
    // Pruning keeps what is near the root, so each other shape must be pruned for itself.
    const needsOwn = profile.pruned && shape.kind !== "down";
    const own = needsOwn
      ? this.#load.read(scene, [key, shape], (signal) => ask(shape, signal))
      : profile;
    if (!own || own instanceof Error) return own;
    return this.#draw(own, measure, scene.view.fold, shape.kind, "name" in shape ? shape.name : "");
  };
}

export class GraphPane {
  #main = new ShapedGraph(new FlameGraph("Flame graph", "zoom"));
  #callers = new ShapedGraph(new FlameGraph("Callers", "callersZoom", { growsUp: true }));
  #card = div("subject");
  #zoomBar = div("bar zoomed");
  #message = div("message");
  element = div(
    "graphs",
    this.#callers.graph.element,
    this.#card,
    this.#main.graph.element,
    this.#zoomBar,
    this.#message,
  );

  focus() {
    this.#main.graph.element.focus();
  }

  /** @param {((fn: Fn) => boolean) | null} isLit */
  light(isLit) {
    for (const { graph } of [this.#main, this.#callers]) graph.light(isLit);
  }

  /** Brings into sight what a new search has found. */
  reveal = memo((/** @type {string} */ search) => search && this.#main.graph.reveal());

  /** @type {(scene: Scene, result: Result) => void} */
  show = (scene, result) => {
    const { view } = scene;
    const isCalls = view.graph === "calls";
    const name =
      view.fn ||
      (result.rows.reduce((a, b) => (weigh(b) > weigh(a) ? b : a), result.rows[0])?.fn.name ?? "");
    const main = this.#main.drawing(
      scene,
      result,
      isCalls ? { kind: "callees", name } : { kind: view.graph === "up" ? "up" : "down" },
    );
    const callers = isCalls
      ? this.#callers.drawing(scene, result, { kind: "callers", name })
      : main;
    if (!main || !callers) return;
    if (main instanceof Error) return this.#say(failure(main, scene));
    if (callers instanceof Error) return this.#say(failure(callers, scene));
    if (main.root.count === 0) {
      const back = button("Show all functions", () => go({ graph: "down", fn: "", ...UNZOOMED }));
      return this.#say(notice("This function is not in the selection", name, back));
    }

    this.#say(null);
    this.#callers.graph.element.hidden = this.#card.hidden = !isCalls;
    if (isCalls) this.#showCard(name, main.root.weights, result);
    this.#main.graph.show(main, view.zoom);
    if (isCalls) this.#callers.graph.show(callers, view.callersZoom);
    this.#showZoom(main, this.#main.graph.zoomed);
  };

  /** @param {HTMLElement | null} message In place of everything else. */
  #say(message) {
    fill(this.#message, message).hidden = !message;
    this.element.classList.toggle("silent", message !== null);
  }

  /** @type {(name: string, total: number[], result: Result) => void} */
  #showCard = (name, total, { rows, measure }) => {
    const named = rows.filter(({ fn }) => fn.name === name);
    const self = [0, 1].map((side) => named.reduce((sum, row) => sum + row.self[side], 0));
    refill(
      this.#card,
      div(
        "about",
        el("div", { className: "name clipped", title: name }, name),
        ...named.slice(0, 2).map(({ fn }) => placeOf(fn)),
      ),
      figures(measure, [
        ["Total", total],
        ["Self", self],
      ]),
      div("actions", ...actionsOn(name).slice(1)),
    );
  };

  /** @type {(drawing: import("./flame/graph.js").Drawing, zoomed: Branch | undefined) => void} */
  #showZoom = ({ functions, root }, zoomed) => {
    this.#zoomBar.hidden = !zoomed?.parent;
    if (!zoomed?.parent) return;
    const fn = functions[functionOf(zoomed.frame)];
    refill(
      this.#zoomBar,
      button("Reset zoom", () => go(UNZOOMED), { title: "Esc" }),
      span("strong clipped", fn.name),
      span("muted grow", percent(zoomed.size, root.size)),
      ...(isCode(fn) ? actionsOn(fn.name) : []),
    );
  };
}

/** @param {Row} row */
const weigh = ({ self }) => self[0] + self[1];
