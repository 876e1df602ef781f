// Opens each address that it is given, and prints its position and the milliseconds until all of
// the page is drawn: the median of three loads, or one if that takes long.

import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { argv } from "node:process";

const ROUNDS = 3;
const LONG_MILLIS = 1500;

/** @type {import("playwright-core")} */
const { chromium } = createRequire(new URL("../../../../profiler-agent/ui/", import.meta.url))(
  "playwright-core",
);
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
});

/**
 * Runs in the page.
 * @returns {Promise<number>}
 */
async function whenDrawn() {
  const frame = () => new Promise(requestAnimationFrame);
  while (document.body.ariaBusy !== "false") await frame();
  await frame();
  await frame();
  if (!document.querySelector("tbody tr")) throw new Error(document.body.innerText);
  return performance.now();
}

/** @type {(address: string) => Promise<number>} */
async function load(address) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  await page.goto(address, { timeout: 120_000 });
  const millis = await page.evaluate(whenDrawn);
  await page.close();
  return millis;
}

for (const [number, address] of argv.slice(2).entries()) {
  const times = [await load(address)];
  while (times.length < ROUNDS && times[0] < LONG_MILLIS) times.push(await load(address));
  console.log(number, times.sort((a, b) => a - b)[times.length >> 1]);
}
await browser.close();
