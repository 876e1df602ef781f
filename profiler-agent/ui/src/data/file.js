// Answering from the data that a saved page holds.

import { compile } from "../text.js";
import { stepsIn } from "../times.js";
import { isOnStacks } from "../view.js";
import { assemble, decode, functionOf, valueOf } from "./profile.js";

/** @import { Filter } from "../view.js" */
/** @import { Span, WireFile, WireTimes } from "../wire.js" */
/** @import { Backend, Fn, Path, Query } from "./profile.js" */

const MAX_BANDS = 8;

/** @type {(functions: Fn[], test: (fn: Fn) => boolean) => (path: Path) => boolean} */
function hasFunction(functions, test) {
  const passes = functions.map(test);
  return (path) => path.frames.some((frame) => passes[functionOf(frame)]);
}

/** @type {(filter: Filter, functions: Fn[]) => (path: Path) => boolean} */
function testOf(filter, functions) {
  const { name, op, value } = filter;
  if (isOnStacks(filter)) {
    const pattern = compile(value);
    const has = hasFunction(functions, (fn) => fn.kind !== "truncated" && pattern.test(fn.name));
    return (path) => has(path) === (op === "has");
  }
  const pattern = op.endsWith("~") && compile(`^(?:${value})$`);
  return ({ labels }) => {
    const found = valueOf(labels, name);
    return (pattern ? pattern.test(found) : found === value) !== op.startsWith("!");
  };
}

/** @param {string} packed Gzipped JSON, in base 64. */
async function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return /** @type {WireFile} */ (await new Response(stream).json());
}

/** @type {(packed: string) => Promise<Backend>} */
export async function fileBackend(packed) {
  const { type, measure, stacks, times } = await unpack(packed);
  const all = decode(stacks, { kind: "down" });
  const isDiff = all.sides.length > 1;
  const sideOf = (/** @type {Query} */ query) => Number(isDiff && !query.isBase);

  /** Without times, a side is one step. */
  const axes = all.sides.map(({ start, end, observed }) => ({
    start,
    step: end - start,
    observed: [observed],
  }));
  const points = times?.points ?? all.paths.flatMap((path, at) => [at, 0, path.count, path.weight]);

  /** @type {(query: Query) => Omit<WireTimes, "points"> & {first: number}} */
  function axisOf(query) {
    if (!times) return { ...axes[sideOf(query)], first: 0 };
    const [first, end] = stepsIn(times, query.span);
    const observed = times.observed.slice(first, end);
    return { start: times.start + first * times.step, step: times.step, observed, first };
  }

  /** @type {(query: Query, visit: (path: Path, step: number, count: number, weight: number) => void) => void} */
  function scan(query, visit) {
    const tests = query.filters.map((filter) => testOf(filter, all.functions));
    const isKept = all.paths.map(
      (path) => path.side === sideOf(query) && tests.every((test) => test(path)),
    );
    const { first, observed } = axisOf(query);
    for (let at = 0; at < points.length; at += 4) {
      const step = points[at + 1] - first;
      if (isKept[points[at]] && step >= 0 && step < observed.length) {
        visit(all.paths[points[at]], step, points[at + 2], points[at + 3]);
      }
    }
  }

  /** @type {(query: Query, name: string | null) => [string, number][]} */
  function weighLabels(query, name) {
    /** @type {Map<string, number>} */
    const found = new Map();
    scan(query, ({ labels }, _step, _count, weight) => {
      for (const text of name === null ? Object.keys(labels) : [valueOf(labels, name)]) {
        found.set(text, (found.get(text) ?? 0) + weight);
      }
    });
    return [...found].sort((a, b) => b[1] - a[1]);
  }

  /** @type {(query: Query, side: number) => {paths: Path[], coverage: (typeof all.sides)[0]}} */
  function select(query, side) {
    /** @type {Map<Path, Path>} */
    const sums = new Map();
    scan(query, (path, _step, count, weight) => {
      const sum = sums.get(path) ?? { ...path, side, count: 0, weight: 0 };
      sum.count += count;
      sum.weight += weight;
      sums.set(path, sum);
    });
    const paths = [...sums.values()];
    const weigh = (/** @type {(fn: Fn) => boolean} */ test) =>
      paths.filter(hasFunction(all.functions, test)).reduce((sum, path) => sum + path.weight, 0);
    const { start, step, observed } = axisOf(query);
    const coverage = {
      ...all.sides[sideOf(query)],
      start,
      end: start + step * observed.length,
      observed: observed.reduce((a, b) => a + b, 0),
      truncated: weigh((fn) => fn.kind === "truncated"),
      unnamed: weigh((fn) => fn.kind !== "truncated" && !fn.named),
    };
    return { paths, coverage };
  }

  /** @type {Span} */
  const held = [
    Math.min(...all.sides.map((side) => side.start)),
    Math.max(...all.sides.map((side) => side.end)) + 1,
  ];
  return {
    file: { isDiff, step: times?.step ?? 0, measure },
    info: async () => ({ now: held[1], types: [type], held }),
    labels: async (query, name) => weighLabels(query, name).filter(([text]) => text),
    async timeline(query, by) {
      const axis = axisOf(query);
      const values = weighLabels(query, by).map(([value]) => value);
      const bands = values.slice(0, MAX_BANDS + 1).map((name, at) => ({
        name: at < MAX_BANDS ? name : null,
        values: axis.observed.map(() => 0),
      }));
      const named = new Map(bands.map((band) => [band.name, band]));
      scan(query, ({ labels }, step, _count, weight) => {
        (named.get(valueOf(labels, by)) ?? bands[MAX_BANDS]).values[step] += weight;
      });
      return { ...axis, bands };
    },
    async profile(queries, by) {
      const parts = queries.map(select);
      const paths = parts.flatMap((part) => part.paths);
      const judged = all.judged && queries.every((query) => query.filters.length === 0);
      return assemble({ ...all, paths, judged, sides: parts.map((part) => part.coverage) }, by);
    },
  };
}
