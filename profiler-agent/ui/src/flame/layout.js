// Where each branch of a tree is drawn, and how a link names one.

import { functionOf, originOf } from "../data/profile.js";
import { hash } from "../text.js";

/** @import { Branch } from "../data/paths.js" */
/** @import { Fn } from "../data/profile.js" */

/** @typedef {{branch: Branch, x: number, width: number, isRest?: boolean}} Box With `isRest`, the children of `branch` that are too narrow to draw. */

export const ROW_HEIGHT = 20;
const NARROWEST = 1;
const KEY_LENGTH = 5;

/**
 * The boxes at each depth, from left to right, with `zoomed` and its callers at the full width.
 * @type {(zoomed: Branch, width: number) => Box[][]}
 */
export function layOut(zoomed, width) {
  /** @type {Box[][]} */
  const rows = zoomed.line.map((branch) => [{ branch, x: 0, width }]);
  const scale = width / zoomed.size;
  for (;;) {
    /** @type {Box[]} */
    const row = [];
    for (const parent of rows[rows.length - 1]) {
      if (parent.isRest) continue;
      let [x, rest] = [parent.x, 0];
      for (const branch of parent.branch.children) {
        const width = branch.size * scale;
        if (width >= NARROWEST) {
          row.push({ branch, x, width });
          x += width;
        } else {
          rest += width;
        }
      }
      if (rest >= NARROWEST) row.push({ branch: parent.branch, x, width: rest, isRest: true });
    }
    if (row.length === 0) return rows;
    rows.push(row);
  }
}

/** @type {(branch: Branch, functions: Fn[]) => string} */
function keyOf({ frame }, functions) {
  const { name, module, file } = functions[functionOf(frame)];
  const place = module?.startsWith("[") ? file : module;
  const key = hash(`${originOf(frame)} ${place} ${name}`) % 36 ** KEY_LENGTH;
  return key.toString(36).padStart(KEY_LENGTH, "0");
}

/**
 * A short hash for each call on the way, so it holds in any selection and with any length of name.
 * @type {(branch: Branch, functions: Fn[]) => string}
 */
export const addressOf = (branch, functions) =>
  branch.line
    .slice(1)
    .map((step) => keyOf(step, functions))
    .join("");

/**
 * The branch at `address`, or the nearest to it that the tree has.
 * @type {(root: Branch, address: string, functions: Fn[]) => Branch}
 */
export function branchAt(root, address, functions) {
  let branch = root;
  for (let at = 0; at < address.length; at += KEY_LENGTH) {
    const next = branch.children.find((child) => address.startsWith(keyOf(child, functions), at));
    if (!next) break;
    branch = next;
  }
  return branch;
}
