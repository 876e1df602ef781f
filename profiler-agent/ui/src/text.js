// Names from profiled programs: showing, shortening and matching them.

const STEERING = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;
/** A dot parts a Go, Java or Python name, but not `libc.so.6` or `parse.cold`. */
const AFTER_QUALIFIER =
  /(?<=::|[\w)]\.(?=[A-Za-z_(])(?!(?:so|js|cold|constprop|isra|part|llvm)\b))/;
const DEEPEST_BRACKETS = 32;
const IGNORE_CASE = "(?i)";

/**
 * With U+FFFD for whatever could break a line or reorder the text around it.
 * @param {string} text
 */
export const printable = (text) => text.replace(STEERING, "\ufffd");

/** @param {string} path */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/**
 * Ever shorter spellings: whole, without arguments in brackets, and then with fewer qualifiers.
 * @param {string} name
 */
export function spellings(name) {
  let bare = printable(name);
  const found = [bare];
  for (let depth = 0, before = ""; depth < DEEPEST_BRACKETS && before !== bare; depth++) {
    before = bare;
    bare = bare.replace(/(?<=\w)(?<!operator)(<[^<>]*>|\([^()]*\)( const)?)/g, "");
  }
  const parts = bare.replace(/^[\w.-]+\/(\S*\/)?/, "").split(AFTER_QUALIFIER);
  return [...found, bare, parts.slice(-2).join(""), parts.slice(-1).join("")];
}

/** @param {string} text */
const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/**
 * Matches one function. A comparison has one name for all the nameless code of a module.
 * @param {string} name
 */
export function exactPattern(name) {
  const [, module] = /^\[unnamed in (.*)\]$/s.exec(name) ?? [];
  return `^${escaped(name)}$${module ? `|^${escaped(module)}[.0-9]*\\+0x` : ""}`;
}

/**
 * Matches what was typed in either case, as it stands or as a regular expression.
 * @param {string} typed
 */
export function searchPattern(typed) {
  const literal = IGNORE_CASE + escaped(typed);
  try {
    // While `a|b` is being typed, `a|` must not match everything.
    return typed === escaped(typed) || RegExp(typed).test("") ? literal : `${literal}|${typed}`;
  } catch {
    return literal;
  }
}

/** @param {string} pattern As the agent reads it. */
export function compile(pattern) {
  const ignoresCase = pattern.startsWith(IGNORE_CASE);
  return ignoresCase ? RegExp(pattern.slice(IGNORE_CASE.length), "is") : RegExp(pattern, "s");
}

/**
 * What a person would call a pattern that one of the functions above made.
 * @param {string} pattern
 */
export function patternText(pattern) {
  const [, start, literal, rest] = /^(\(\?i\)|\^)((?:\\.|[^\\|$])*)\|?(.*)$/s.exec(pattern) ?? [];
  return (start === IGNORE_CASE && rest) || (literal?.replace(/\\(.)/gs, "$1") ?? pattern);
}

/**
 * FNV-1a.
 * @param {string} text
 */
export function hash(text) {
  let sum = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 0x1000193);
  return sum >>> 0;
}
