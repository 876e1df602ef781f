// The top of the page: what applies to all of it.

import { rangeOf } from "./data/load.js";
import { currentToken, ifStorable, keepToken } from "./data/token.js";
import { button, div, el, refill, segments, span } from "./dom.js";
import { isDark } from "./flame/colours.js";
import { showKeys } from "./keys.js";
import { below, openPopover } from "./popover.js";
import { spanText } from "./times.js";
import { typeTitle } from "./units.js";
import { UNZOOMED, go, linkTo, showAgain } from "./view.js";

/** @import { Scene } from "./data/load.js" */
/** @import { Choice } from "./view.js" */
/** @import { Span } from "./wire.js" */

const THEME_KEY = "profiler.theme";
/** The agent stores time in windows of this length, and two sides should share none. */
const WINDOW = 10_000;

export function restoreTheme() {
  document.documentElement.dataset.theme = ifStorable(() => localStorage.getItem(THEME_KEY));
}

function switchTheme() {
  const theme = (document.documentElement.dataset.theme = isDark() ? "light" : "dark");
  ifStorable(() => localStorage.setItem(THEME_KEY, theme));
  showAgain();
}

/**
 * Compares a selected span with the one before it, and otherwise the halves of what is shown.
 * @param {Scene} scene
 */
export function toggleCompare(scene) {
  const { view, backend, info } = scene;
  const { choice } = view;
  if (backend.file?.isDiff) return;
  const reset = { ...UNZOOMED, sort: "self" };
  if (view.base || backend.file?.step === 0)
    return go({ ...reset, base: view.base ? null : choice });
  const [from, to] = rangeOf(scene, choice);
  const [start, end] = [Math.max(from, info.held?.[0] ?? from), Math.min(to, info.held?.[1] ?? to)];
  const grain = backend.file?.step ?? WINDOW;
  const middle =
    Math.max(1 + Math.floor(start / grain), Math.round((start + end) / 2 / grain)) * grain;
  /** @type {Span} */
  const pick = choice.pick ?? [middle, Math.max(end, middle + grain)];
  /** @type {Span} */
  const before = [choice.pick ? 2 * pick[0] - pick[1] : start, pick[0]];
  /** @type {Span} */
  const after = [pick[1], 2 * pick[1] - pick[0]];
  go({
    ...reset,
    choice: { ...choice, pick },
    base: { ...choice, pick: choice.pick && pick[0] <= start ? after : before },
  });
}

/**
 * The link has fixed times, so that it shows the same tomorrow.
 * @type {(event: MouseEvent, scene: Scene) => void}
 */
function share(event, scene) {
  const { view, backend } = scene;
  const pin = (/** @type {Choice} */ choice) =>
    backend.file ? choice : { ...choice, range: rangeOf(scene, choice) };
  const link = linkTo({ ...view, choice: pin(view.choice), base: view.base && pin(view.base) });
  const input = el("input", { type: "text", readOnly: true, value: link, ariaLabel: "Link" });
  const note = div("note", "This view, at these times. It holds no token.");
  openPopover("Link", below(event), div("picker", input, note));
  input.select();
  // Without the clipboard, as over plain HTTP, the selected text is there to copy.
  navigator.clipboard?.writeText(link).then(
    () => note.prepend("Copied. "),
    () => {},
  );
}

export const brand = () => el("h1", {}, span("logo", span(""), span(""), span("")), "profiler");

/** @type {(header: HTMLElement, scene: Scene) => void} */
export function showHeader(header, scene) {
  const { view, backend, info, type } = scene;
  const signOut = () => {
    keepToken("");
    scene.refresh();
  };
  /** @type {[string, string, string][]} */
  const types = info.types.map((type) => [type.name, typeTitle(type), `In ${type.unit}`]);
  refill(
    header,
    brand(),
    types.length > 1 &&
      segments("Profile type", types, type.name, (type) => go({ type, ...UNZOOMED })),
    span(
      "muted grow clipped",
      backend.file ? info.held && info.held[0] > 0 && spanText(info.held) : location.host,
    ),
    !backend.file?.isDiff &&
      button("Compare", () => toggleCompare(scene), {
        ariaPressed: String(view.base !== null),
        title: "Two selections (d)",
      }),
    !backend.file && button("Refresh", scene.refresh, { title: "Up to now (r)" }),
    button("Copy link", (event) => share(event, scene)),
    button(isDark() ? "Light" : "Dark", switchTheme, {
      className: "quiet",
      title: "Switch the theme",
    }),
    button("Keys", showKeys, { className: "quiet keys", title: "?" }),
    !backend.file && currentToken() && button("Sign out", signOut, { className: "quiet" }),
  );
}
