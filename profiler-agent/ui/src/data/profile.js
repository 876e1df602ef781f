// A profile as the page holds it: functions, and weighted paths through them.

/** @import { CodeKind, Coverage, Info, Labels, MeasureName, Shape, Span, Timeline, WireStacks } from "../wire.js" */
/** @import { Filter } from "../view.js" */

/**
 * @typedef {object} Fn
 * @property {string} name
 * @property {CodeKind | "truncated" | "group" | "gap"} kind A group is a label's value, and a gap stands for calls that are not shown.
 * @property {string} [module]
 * @property {string} [file]
 * @property {boolean} [named]
 * @property {string} [note] A truncation's remedy, a group's label, or the reason for a gap.
 * @property {[self: MeasureName[], total: MeasureName[]]} [significant]
 */

/**
 * @typedef {object} Path
 * @property {number[]} frames Root first. Each is three times its function, plus its origin.
 * @property {number} side
 * @property {Labels} labels
 * @property {number} count
 * @property {number} weight
 */

/**
 * @typedef {object} Profile
 * @property {Fn[]} functions
 * @property {Path[]} paths
 * @property {(Coverage & {count: number, weight: number})[]} sides
 * @property {WireStacks["flat"]} flat
 * @property {boolean} pruned
 * @property {boolean} judged Whether its changes were tested against sampling noise.
 */

/** @typedef {{type: string, span: Span, filters: Filter[], isBase: boolean}} Query */

/**
 * Where data comes from: an agent, or the file that the page is in.
 * @typedef {object} Backend
 * @property {{isDiff: boolean, step: number, measure: MeasureName}} [file] Without times, its step is zero.
 * @property {() => Promise<Info>} info
 * @property {(query: Query, name: string | null) => Promise<[text: string, weight: number][]>} labels
 * @property {(query: Query, by: string, signal: AbortSignal) => Promise<Timeline>} timeline
 * @property {(queries: Query[], by: string | null, shape: Shape, signal: AbortSignal) => Promise<Profile>} profile
 */

export const INLINED = 1;
export const RESTORED = 2;

/** @param {number} frame */
export const functionOf = (frame) => (frame / 3) | 0;

/** @param {number} frame */
export const originOf = (frame) => frame % 3;

/** @type {(functions: Fn[], fn: Fn) => number} */
export const addFrame = (functions, fn) => 3 * (functions.push(fn) - 1);

/**
 * @param {WireStacks} wire
 * @param {Shape} shape As it was asked for.
 */
export function decode(wire, shape) {
  /** @type {Fn[]} */
  const functions = wire.functions.map(([name, module, file, kind, named], at) => ({
    name,
    kind,
    named,
    module: wire.modules[module],
    file: wire.files[file],
    note: wire.remedies[at],
    significant: wire.significant?.[at],
  }));
  const note = "The profile is too large to send whole. Narrow the selection to see these calls.";
  const cut = addFrame(functions, { name: "[lighter calls]", kind: "gap", note });
  /** @type {Path[]} */
  const paths = [];
  for (let at = 0; at < wire.ends.length; at += 5) {
    const [last, isCut, group, count, weight] = wire.ends.slice(at, at + 5);
    const frames = isCut ? [cut] : [];
    for (let node = last; node > 0; node -= wire.nodes[2 * node - 2])
      frames.push(wire.nodes[2 * node - 1]);
    if (shape.kind === "down" || shape.kind === "callees") frames.reverse();
    const [side, labels] = wire.groups[group];
    paths.push({ frames, side, labels, count, weight });
  }
  const { sides, flat, pruned } = wire;
  return { functions, paths, sides, flat, pruned, judged: wire.significant !== null };
}

/** @type {(labels: Labels, name: string) => string} */
export const valueOf = (labels, name) => (Object.hasOwn(labels, name) ? labels[name] : "");

/** @type {(value: string, name: string) => string} */
export const groupName = (value, name) => value || `[no ${name}]`;

/**
 * Sums each side, and starts each path with its value of the label `by`.
 * @type {(decoded: ReturnType<typeof decode>, by: string | null) => Profile}
 */
export function assemble(decoded, by) {
  const functions = [...decoded.functions];
  const sides = decoded.sides.map((side) => ({ ...side, count: 0, weight: 0 }));
  /** @type {Map<string, number>} */
  const groups = new Map();
  const paths = decoded.paths.map((path) => {
    sides[path.side].count += path.count;
    sides[path.side].weight += path.weight;
    if (by === null) return path;
    const name = groupName(valueOf(path.labels, by), by);
    const group = groups.get(name) ?? addFrame(functions, { name, kind: "group", note: by });
    groups.set(name, group);
    return { ...path, frames: [group].concat(path.frames) };
  });
  return { ...decoded, functions, sides, paths };
}
