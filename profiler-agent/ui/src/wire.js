// What `src/server/page` sends. Moments are milliseconds since the epoch, and weights are in the
// unit of the profile's type.

/**
 * @typedef {object} ProfileType
 * @property {string} name
 * @property {string} unit
 * @property {string} counted What a count is a number of, in the plural.
 * @property {string} lost The same for what was lost.
 * @property {boolean} waits Whether stacks may end in a thread's state.
 */
/** @typedef {[start: number, end: number]} Span */
/** @typedef {Record<string, string>} Labels */
/** @typedef {"rate" | "share" | "amount"} MeasureName */
/** @typedef {"own" | "library" | "runtime" | "kernel"} CodeKind */
/** @typedef {{kind: "down" | "up"} | {kind: "callers" | "callees", name: string}} Shape */

/**
 * @typedef {object} Info
 * @property {number} now
 * @property {ProfileType[]} types
 * @property {Span | null} held The time for which there is history.
 */

/**
 * @typedef {object} Coverage
 * @property {number} start
 * @property {number} end
 * @property {number} observed Nanoseconds.
 * @property {number} lost Samples.
 * @property {number} truncated
 * @property {number} unnamed
 * @property {number} damaged Blocks.
 */

/**
 * @typedef {object} WireStacks
 * @property {Coverage[]} sides One, or the baseline and what is compared with it.
 * @property {string[]} modules
 * @property {string[]} files
 * @property {[name: string, module: number, file: number, kind: CodeKind | "truncated", named: boolean][]} functions
 * @property {Record<number, string>} remedies By function, for those that stand for a missing root.
 * @property {[side: number, labels: Labels][]} groups
 * @property {number[]} nodes Two numbers each: how far back its parent is, and its frame. They count from 1.
 * @property {number[]} ends Five numbers each: node, whether it is cut, group, samples and weight.
 * @property {boolean} pruned Whether the lightest nodes are left out.
 * @property {[self: number, total: number][][] | null} flat If they are, the weights by side and function.
 * @property {Record<number, [self: MeasureName[], total: MeasureName[]]> | null} significant By function.
 */

/**
 * @typedef {object} Timeline
 * @property {number} start
 * @property {number} step
 * @property {number[]} observed Nanoseconds in each step. Zero is a gap.
 * @property {{name: string | null, values: number[]}[]} bands Heaviest first, and `null` for the rest.
 */

/**
 * @typedef {object} WireTimes
 * @property {number} start
 * @property {number} step
 * @property {number[]} observed
 * @property {number[]} points Four numbers each: position in `ends`, step, samples and weight.
 */

/**
 * @typedef {object} WireFile
 * @property {ProfileType} type
 * @property {MeasureName} measure
 * @property {WireStacks} stacks
 * @property {WireTimes | null} times
 */

export {};
