// Run by `tests/live/page.rs`, against an agent whose every sample has a long path of its own.

import assert from "node:assert/strict";
import test from "node:test";

import { assertAgreesWithReport, heaviestPath, open, press, served, tooltip } from "./browser.js";

test("the table is exact, and each graph has the end that it starts from", async (t) => {
  const { page } = await open(t, served());
  assert.match(await page.locator(".summary").innerText(), /lightest calls not drawn/);
  await assertAgreesWithReport(page, ["landing", "north", "main"]);
  const share = async () => parseFloat(/Total\s+>?([\d.]+)%/.exec(await tooltip(page))[1]);
  await press(page, "i");
  assert.deepEqual(await heaviestPath(page, "Flame graph", 1), ["landing"]);
  assert.ok((await share()) > 80);
  await press(page, "c");
  assert.deepEqual(await heaviestPath(page, "Callers", 1), ["wander"]);
  assert.ok((await share()) > 80);
});
