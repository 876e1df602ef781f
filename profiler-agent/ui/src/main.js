// Puts the page together, and keeps it in step with its address.

import { ChoicePanel } from "./choose/panel.js";
import { SignInNeeded, agentBackend } from "./data/agent.js";
import { fileBackend } from "./data/file.js";
import { takeTokenFromAddress } from "./data/token.js";
import { div, el, fill } from "./dom.js";
import { whenSystemThemeChanges } from "./flame/colours.js";
import { brand, restoreTheme, showHeader, toggleCompare } from "./header.js";
import { listenForKeys, showKeys } from "./keys.js";
import { Results } from "./results.js";
import { failure, signInForm } from "./states.js";
import { showGraph, toggleOwnCode } from "./toolbar.js";
import { tooltip } from "./tooltip.js";
import { UNZOOMED, currentView, go, isOnStacks } from "./view.js";

/** @import { Scene } from "./data/load.js" */

takeTokenFromAddress();
restoreTheme();

const packedData = document.getElementById("data")?.textContent;
const opening = packedData ? fileBackend(packedData) : Promise.resolve(agentBackend);

/** All that shows data. Signing out discards it. */
function buildParts() {
  const header = el("header", { className: "bar" });
  const panels = [new ChoicePanel("base"), new ChoicePanel("choice")];
  const results = new Results();
  const choices = div("choices", ...panels.map((panel) => panel.element));
  fill(document.body, header, choices, results.element, tooltip);
  return { header, panels, results };
}

/** @type {(ReturnType<typeof buildParts> & Pick<Scene, "backend" | "info">) | undefined} */
let session;

/** @returns {Scene | undefined} */
function currentScene() {
  if (!session) return undefined;
  const { backend, info } = session;
  const view = currentView();
  if (backend.file?.isDiff) {
    view.base ??= { ...view.choice, filters: view.choice.filters.filter(isOnStacks) };
  }
  const type = info.types.find(({ name }) => name === view.type) ?? info.types[0];
  return { view, backend, info, type, refresh };
}

function showPage() {
  const scene = currentScene();
  if (!scene || !session) return;
  showHeader(session.header, scene);
  for (const part of [...session.panels, session.results]) part.show(scene);
}

async function refresh() {
  document.body.ariaBusy = "true";
  try {
    const backend = await opening;
    const info = await backend.info();
    session = { ...(session ?? buildParts()), backend, info };
    document.body.ariaBusy = "false";
    showPage();
  } catch (error) {
    session = undefined;
    const content =
      error instanceof SignInNeeded
        ? signInForm(refresh)
        : failure(/** @type {Error} */ (error), { refresh });
    fill(document.body, div("door card", brand(), content)).ariaBusy = "false";
    content.querySelector("input")?.focus();
  }
}

addEventListener("popstate", () => (takeTokenFromAddress() ? refresh() : showPage()));
addEventListener("showagain", showPage);
whenSystemThemeChanges(showPage);

listenForKeys({
  "/": () => session?.results.toolbar.search.select(),
  "?": showKeys,
  f: () => session?.panels[1].element.querySelector("button")?.click(),
  g: () => session?.results.graphs.focus(),
  t: () => showGraph("down"),
  i: () => showGraph(currentView().graph === "up" ? "down" : "up"),
  c: () => showGraph("calls"),
  1: () => go({ panes: "table" }),
  2: () => go({ panes: "both" }),
  3: () => go({ panes: "graph" }),
  o: toggleOwnCode,
  d() {
    const scene = currentScene();
    if (scene) toggleCompare(scene);
  },
  r: refresh,
  Escape() {
    const { zoom, callersZoom } = currentView();
    go(zoom || callersZoom ? UNZOOMED : { search: "" });
  },
});
refresh();
