// What the page says when it has no profile to show.

import { currentToken, keepToken } from "./data/token.js";
import { button, div, el } from "./dom.js";
import { spanText } from "./times.js";
import { go } from "./view.js";

/** @import { Scene } from "./data/load.js" */
/** @import { Profile } from "./data/profile.js" */
/** @import { Content } from "./dom.js" */

/** @type {(title: string, text: string, ...actions: Content[]) => HTMLElement} */
export const notice = (title, text, ...actions) =>
  el(
    "div",
    { className: "notice", role: "status" },
    el("h2", {}, title),
    el("p", {}, text),
    div("bar", ...actions),
  );

/** @type {(error: Error, scene: Pick<Scene, "refresh">) => HTMLElement} */
export function failure(error, { refresh }) {
  const again = button("Try again", refresh, { className: "primary" });
  const reset = location.hash && button("Reset the view", () => (location.hash = ""));
  return Object.assign(notice("The profile could not be loaded", error.message, again, reset), {
    role: "alert",
  });
}

/**
 * Why a side has nothing to show, if so. A side of a comparison may well have no samples.
 * @type {(profile: Profile, scene: Scene) => HTMLElement | undefined}
 */
export function emptiness({ sides }, { view, info, backend, refresh }) {
  const isIdle = sides.every((side) => side.count === 0);
  const unobserved = sides.findIndex((side) => side.count === 0 && side.observed === 0);
  if (!isIdle && unobserved < 0) return undefined;
  const field = view.base && unobserved === 0 ? "base" : "choice";
  const choice = view[field] ?? view.choice;
  if (unobserved >= 0 && info.held && !backend.file) {
    const all = button(
      "Show all history",
      () => go({ [field]: { ...choice, range: info.held, pick: null } }),
      { className: "primary" },
    );
    const title = field === "base" ? "No data in the baseline's range" : "No data in this range";
    return notice(title, `The history runs over ${spanText(info.held)}.`, all);
  }
  if (choice.filters.length > 0 || choice.pick) {
    const clear = button(
      "Clear the selection",
      () => go({ [field]: { ...choice, filters: [], pick: null } }),
      { className: "primary" },
    );
    return notice("No samples match", "Nothing that ran in this time passes the filters.", clear);
  }
  if (backend.file)
    return notice(
      "No samples",
      "Nothing ran that was selected. For a brief command, record with --repeat.",
    );
  const again = button("Refresh", refresh, { className: "primary" });
  return notice("No samples yet", "Nothing that the agent profiles has run in this range.", again);
}

/** @param {() => void} enter */
export function signInForm(enter) {
  const refusal = currentToken() && "The agent refused that token.";
  keepToken("");
  const token = el("input", { type: "password", required: true });
  const remember = el("input", { type: "checkbox" });
  const form = el(
    "form",
    { className: "stack" },
    el("h2", {}, "Sign in"),
    el(
      "p",
      {},
      "Open the link that the agent printed when it started, or paste its token. By default, this shows it:",
    ),
    el("code", {}, "sudo cat /var/lib/profiler/token"),
    el("label", {}, "Token", token),
    refusal && el("p", { className: "rise", role: "alert" }, refusal),
    el("label", { className: "key" }, remember, "Stay signed in on this browser"),
    el("button", { className: "primary" }, "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    keepToken(token.value.trim(), { outlivesTab: remember.checked });
    enter();
  };
  return form;
}
