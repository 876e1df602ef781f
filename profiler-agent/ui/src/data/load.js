// Asking for data once, and using only the newest answer.

import { showAgain, spanOf } from "../view.js";
import { SignInNeeded } from "./agent.js";

/** @import { Choice, View } from "../view.js" */
/** @import { Info, ProfileType } from "../wire.js" */
/** @import { Backend, Query } from "./profile.js" */

/**
 * What every part of the page is shown with.
 * @typedef {object} Scene
 * @property {View} view
 * @property {Backend} backend
 * @property {Info} info
 * @property {ProfileType} type
 * @property {() => void} refresh Moves `info.now` on, and asks for everything again.
 */

/** @type {(scene: Scene, choice: Choice) => import("../wire.js").Span} */
export function rangeOf({ backend, info }, { range }) {
  // A file has no present to count back from.
  return backend.file && info.held && typeof range === "string"
    ? info.held
    : spanOf(range, info.now);
}

/** @type {(scene: Scene, choice: Choice) => Query} */
export const queryOf = (scene, choice) => ({
  type: scene.type.name,
  span: choice.pick ?? rangeOf(scene, choice),
  filters: choice.filters,
  isBase: choice === scene.view.base,
});

let loadsUnderWay = 0;

/** @param {number} change */
function countLoads(change) {
  loadsUnderWay += change;
  document.body.ariaBusy = String(loadsUnderWay > 0);
}

/** @template Value */
export class Load {
  #key = "";
  #abort = new AbortController();
  /** @type {Value | Error | undefined} */
  #outcome;

  /**
   * The value for `key`, or the failure to get it. Until there is one, this gives `undefined`, and
   * the page is shown again when there is.
   * @param {Scene} scene
   * @param {unknown} key
   * @param {(signal: AbortSignal) => Promise<Value>} get
   */
  read(scene, key, get) {
    const text = JSON.stringify([scene.info.now, key]);
    if (text !== this.#key) {
      this.#abort.abort();
      this.#abort = new AbortController();
      this.#key = text;
      this.#outcome = undefined;
      this.#start(scene, get, this.#abort.signal);
    }
    return this.#outcome;
  }

  /** @type {(scene: Scene, get: (signal: AbortSignal) => Promise<Value>, signal: AbortSignal) => Promise<void>} */
  #start = async (scene, get, signal) => {
    countLoads(1);
    const outcome = await get(signal).catch((/** @type {Error} */ error) => error);
    if (!signal.aborted) {
      this.#outcome = outcome;
      if (outcome instanceof SignInNeeded) scene.refresh();
      else showAgain();
    }
    countLoads(-1);
  };
}

/**
 * Remembers the last result, for as long as the arguments are the same.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...all: Arguments) => Result} compute
 * @returns {(...all: Arguments) => Result}
 */
export function memo(compute) {
  /** @type {{given: Arguments, result: Result} | undefined} */
  let last;
  return (...given) => {
    if (!last || last.given.some((old, at) => old !== given[at]))
      last = { given, result: compute(...given) };
    return last.result;
  };
}
