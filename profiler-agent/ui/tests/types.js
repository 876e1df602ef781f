// Run by `tests/live/profile_types.rs`, against an agent that has every type of profile.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";

import { click, names, open, saved, served } from "./browser.js";

const totals = JSON.parse(readFileSync("totals.json", "utf8"));
const SIZES = { ms: 1e6, s: 1e9, min: 6e10, MiB: 2 ** 20, GiB: 2 ** 30 };

for (const [type, title, facts, hottest] of [
  ["off-cpu", "Off-CPU time", /threads? · [\d,]+ periods/, /nanosleep|syscall|compute/],
  ["wall", "Wall time", /threads? · [\d,]+ periods/, /nanosleep|syscall|compute/],
  ["page-faults", "Page faults", /iB\/s · [\d,]+ pages/, /memset/],
]) {
  async function check(page) {
    const summary = await page.locator(".summary").innerText();
    const [number, unit] = summary.split(" ");
    assert.ok(Math.abs((number * SIZES[unit]) / totals[type] - 1) < 0.01, summary);
    assert.match(summary, facts);
    assert.match((await names(page))[0], hottest);
  }

  test(`the served page shows ${type} in its unit`, async (t) => {
    const { page } = await open(t, served());
    await click(page, title);
    await check(page);
  });

  test(`a saved page shows ${type} in its unit`, async (t) => {
    await check((await open(t, saved(`${type}.html`))).page);
  });
}
