// The selected profile: loading it, and showing it as a table and as graphs.

import { flatRows, weightOf } from "./data/flat.js";
import { Load, memo, queryOf } from "./data/load.js";
import { Measure } from "./data/measure.js";
import { foldKinds } from "./data/paths.js";
import { isCode } from "./describe.js";
import { div, el, fill, refill, span } from "./dom.js";
import { GraphPane } from "./graphs.js";
import { emptiness, failure } from "./states.js";
import { FunctionTable } from "./table.js";
import { compile, searchPattern } from "./text.js";
import { Toolbar, colourKey, summary } from "./toolbar.js";
import { counted, percent } from "./units.js";

/** @import { Row } from "./data/flat.js" */
/** @import { Scene } from "./data/load.js" */
/** @import { Fn, Profile } from "./data/profile.js" */
/** @import { ProfileType, Shape } from "./wire.js" */

const measureFor = memo(
  (/** @type {Profile} */ profile, /** @type {ProfileType} */ type, /** @type {string} */ name) =>
    new Measure(profile, type, name),
);

const rowsFor = memo(
  /** @type {(profile: Profile, fold: string, waits: boolean) => Row[]} */
  (profile, fold, waits) => {
    const rowsOf = (/** @type {string[]} */ kinds) => flatRows(foldKinds(profile, kinds), kinds);
    const kinds = fold.split(",").filter(Boolean);
    if (!waits || kinds.includes("kernel")) return rowsOf(kinds);
    // Every wait ends in the same few kernel frames, so its self time goes to the code that waits.
    const above = rowsOf([...kinds, "kernel"]);
    const below = rowsOf(kinds).filter(({ fn }) => fn.kind === "kernel");
    return [...above, ...below.map((row) => ({ ...row, self: row.self.map(() => 0) }))];
  },
);

const searchFor = memo(
  /** @type {(profile: Profile, rows: Row[], typed: string) => {rows: Row[], isLit: ((fn: Fn) => boolean) | null, text: string}} */
  (profile, rows, typed) => {
    if (!typed) return { rows, isLit: null, text: "" };
    const pattern = compile(searchPattern(typed));
    const isLit = (/** @type {Fn} */ fn) => fn.kind !== "group" && pattern.test(fn.name);
    const found = rows.filter(({ fn }) => isLit(fn));
    const shown = new Set(found.map(({ fn }) => fn));
    const total = weightOf(
      profile,
      profile.functions.map((fn) => shown.has(fn) || (!isCode(fn) && isLit(fn))),
    );
    const shares = profile.sides
      .map(({ weight }, side) => percent(total[side], weight))
      .join(" → ");
    return {
      rows: found,
      isLit,
      text: `${counted(found.length, "function")}, ${profile.pruned ? "at least " : ""}${shares}`,
    };
  },
);

export class Results {
  /** @type {Load<Profile>} */
  #load = new Load();
  /** @type {((fn: Fn) => boolean) | null} */
  #isFound = null;
  graphs = new GraphPane();
  #table = new FunctionTable((pointed) =>
    this.graphs.light(pointed ? (fn) => fn.name === pointed.name : this.#isFound),
  );
  toolbar = new Toolbar(() =>
    (this.#panes.dataset.panes === "graph" ? this.graphs : this.#table).focus(),
  );
  #panes = div("panes", this.#table.element, this.graphs.element);
  #footer = el("footer", { className: "bar" });
  #message = div("message", span("muted", "Loading…"));
  element = el(
    "main",
    { className: "card silent" },
    this.toolbar.element,
    this.#panes,
    this.#footer,
    this.#message,
  );

  /** @param {Scene} scene */
  show(scene) {
    const { view, backend, type } = scene;
    const queries = (view.base ? [view.base, view.choice] : [view.choice]).map((choice) =>
      queryOf(scene, choice),
    );
    // Two sides meet only if no label keeps them apart.
    const by = view.base ? null : view.by;
    const ask = (/** @type {Shape} */ shape, /** @type {AbortSignal} */ signal) =>
      backend.profile(queries, by, shape, signal);
    const key = [queries, by];
    const profile = this.#load.read(scene, key, (signal) => ask({ kind: "down" }, signal));
    this.element.classList.toggle("stale", !profile);
    if (!profile) return;
    const message = profile instanceof Error ? failure(profile, scene) : emptiness(profile, scene);
    fill(this.#message, message).hidden = !message;
    this.element.classList.toggle("silent", message !== undefined);
    if (message || profile instanceof Error) return;

    const measure = measureFor(profile, type, view.measure || (backend.file?.measure ?? "rate"));
    const rows = rowsFor(profile, view.fold, type.waits && !measure.isDiff);
    const found = searchFor(profile, rows, view.search.trim());
    this.#isFound = found.isLit;
    this.#panes.dataset.panes = view.panes;
    this.toolbar.show(view, measure, found.text);
    refill(this.#footer, ...colourKey(view, measure), span("grow"), ...summary(profile, measure));
    this.#table.show(found.rows, measure, view.sort, view.graph === "calls" ? view.fn : null);
    this.graphs.show(scene, { profile, measure, rows, ask, key });
    this.graphs.light(found.isLit);
    this.graphs.reveal(view.search);
  }
}
