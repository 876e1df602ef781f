// Asking the server that the page came from.

import { isOnStacks } from "../view.js";
import { assemble, decode } from "./profile.js";
import { currentToken } from "./token.js";

/** @import { Backend, Query } from "./profile.js" */

export class SignInNeeded extends Error {}

/** @type {(route: string, request: object, signal?: AbortSignal) => Promise<any>} */
async function ask(route, request, signal) {
  const token = currentToken();
  if (/[^!-~]/.test(token)) throw new SignInNeeded();
  const response = await fetch(`page/${route}`, {
    method: "POST",
    // The agent refuses JSON without a challenge, so the browser shows no password prompt.
    headers: {
      "Content-Type": "application/json",
      ...(token && { Authorization: `Bearer ${token}` }),
    },
    body: JSON.stringify(request),
    signal,
  }).catch(() => {
    throw new Error("The agent does not answer. Check that it is still running.");
  });
  if (response.ok) return response.json();
  const { message = `The answer has the HTTP status ${response.status}.` } = await response
    .json()
    .catch(() => ({}));
  throw response.status === 401 || (response.status === 403 && token)
    ? new SignInNeeded(message)
    : new Error(message);
}

/** @param {Query} query */
function asChoice({ type, span: [start, end], filters }) {
  const patterns = (/** @type {string} */ op) =>
    filters.flatMap((filter) => (filter.op === op ? `(?:${filter.value})` : [])).join("|");
  const matchers = filters
    .filter((filter) => !isOnStacks(filter))
    .map(({ name, op, value }) => JSON.stringify(name) + op + JSON.stringify(value));
  return {
    type,
    start,
    end,
    selector: matchers.join(","),
    focus: patterns("has"),
    ignore: patterns("lacks"),
  };
}

/** @type {Backend} */
export const agentBackend = {
  info: () => ask("info", {}),
  labels: (query, name) => ask("labels", { choice: asChoice(query), name }),
  timeline: (query, by, signal) => ask("timeline", { choice: asChoice(query), by }, signal),
  async profile(queries, by, shape, signal) {
    const [choice, base] = queries.map(asChoice).reverse();
    return assemble(decode(await ask("stacks", { choice, base, by, shape }, signal), shape), by);
  },
};
