// Weight by function.

import { functionOf } from "./profile.js";

/** @import { Fn, Profile } from "./profile.js" */

/** @typedef {{fn: Fn, self: number[], total: number[]}} Row Each weight by side. */

/**
 * A path counts once for a function, however deep its recursion.
 * @type {(profile: Profile, folded: string[]) => Row[]}
 */
export function flatRows({ functions, paths, flat }, folded) {
  const rows = functions.map((fn) => ({ fn, self: [0, 0], total: [0, 0] }));
  const lastSeenIn = new Int32Array(functions.length).fill(-1);
  paths.forEach(({ frames, side, weight }, number) => {
    for (const frame of frames) {
      const at = functionOf(frame);
      if (lastSeenIn[at] !== number) rows[at].total[side] += weight;
      lastSeenIn[at] = number;
    }
    if (frames.length > 0) rows[functionOf(frames[frames.length - 1])].self[side] += weight;
  });
  // Pruned paths fall short of these. Folding leaves totals as they are, and moves self weights.
  flat?.forEach((weights, side) =>
    weights.forEach(([self, total], at) => {
      rows[at].total[side] = total;
      if (folded.length === 0) rows[at].self[side] = self;
    }),
  );
  const unlisted = [...folded, "group", "truncated", ...(folded.length === 0 ? ["gap"] : [])];
  return rows.filter(({ fn, total }) => total[0] + total[1] > 0 && !unlisted.includes(fn.kind));
}

/**
 * By side, the weight of the paths that have a wanted function.
 * @type {(profile: Profile, isWanted: boolean[]) => number[]}
 */
export function weightOf({ paths }, isWanted) {
  const total = [0, 0];
  for (const { frames, side, weight } of paths) {
    if (frames.some((frame) => isWanted[functionOf(frame)])) total[side] += weight;
  }
  return total;
}
