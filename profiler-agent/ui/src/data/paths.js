// The paths that each graph draws, and the tree that they make.

import { addFrame, functionOf } from "./profile.js";

/** @import { Shape } from "../wire.js" */
/** @import { Path, Profile } from "./profile.js" */

/**
 * Gives the weight of some kinds of code to their callers.
 * @type {(profile: Profile, kinds: string[]) => Profile}
 */
export function foldKinds(profile, kinds) {
  if (kinds.length === 0) return profile;
  const functions = [...profile.functions];
  const note = "These stacks have no frame of the kinds that are shown.";
  const gap = addFrame(functions, { name: "[only folded code]", kind: "gap", note });
  const isShown = functions.map((fn) => !kinds.includes(fn.kind));
  const paths = profile.paths.map((path) => {
    const frames = path.frames.filter((frame) => isShown[functionOf(frame)]);
    if (frames.every((frame) => functions[functionOf(frame)].kind === "group")) frames.push(gap);
    return { ...path, frames };
  });
  return { ...profile, functions, paths };
}

/**
 * Each in the order in which its graph grows. Callers and callees leave out the function itself.
 * @type {(profile: Profile, shape: Shape) => Path[]}
 */
export function shapedPaths({ functions, paths }, shape) {
  if (!("name" in shape)) {
    return shape.kind === "down"
      ? paths
      : paths.map((path) => ({ ...path, frames: path.frames.toReversed() }));
  }
  const isWanted = functions.map((fn) => fn.name === shape.name && fn.kind !== "group");
  return paths.flatMap((path) => {
    const at = path.frames.findIndex((frame) => isWanted[functionOf(frame)]);
    if (at < 0) return [];
    const frames =
      shape.kind === "callees" ? path.frames.slice(at + 1) : path.frames.slice(0, at).reverse();
    return { ...path, frames };
  });
}

/** The paths that begin alike. It finds its children only when asked, so only what is drawn costs. */
export class Branch {
  /** @type {Path[]} */
  paths = [];
  /** By side. */
  weights = [0, 0];
  count = 0;
  /** Its weights, each times the scale of its side. */
  size = 0;
  /** @type {Branch[] | undefined} */
  #children;

  /**
   * @param {Branch | null} parent
   * @param {number} frame
   * @param {number[]} scales
   */
  constructor(parent, frame, scales) {
    this.parent = parent;
    this.frame = frame;
    this.scales = scales;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** @param {Path} path */
  add(path) {
    this.paths.push(path);
    this.weights[path.side] += path.weight;
    this.count += path.count;
    this.size += path.weight * this.scales[path.side];
  }

  /** Heaviest first. */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<number, Branch>} */
    const found = new Map();
    for (const path of this.paths) {
      if (path.frames.length === this.depth) continue;
      const frame = path.frames[this.depth];
      let child = found.get(frame);
      if (!child) found.set(frame, (child = new Branch(this, frame, this.scales)));
      child.add(path);
    }
    return (this.#children = [...found.values()].sort((a, b) => b.size - a.size));
  }

  /** @returns {Branch[]} From the root to itself. */
  get line() {
    const line = [];
    for (let at = /** @type {Branch | null} */ (this); at; at = at.parent) line.push(at);
    return line.reverse();
  }
}
