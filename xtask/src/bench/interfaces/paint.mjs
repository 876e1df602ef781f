// Opens each address that it is given, and prints the milliseconds until all of the page is drawn, by
// the wall's clock and by that of its main thread: the median of three loads, or one that is long.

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

/** @type {(address: string) => Promise<{wall: number, thread: number}>} */
async function load(address) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
  const tools = await page.context().newCDPSession(page);
  await tools.send("Performance.enable");
  await page.goto(address, { timeout: 120_000 });
  const wall = await page.evaluate(whenDrawn);
  const { metrics } = await tools.send("Performance.getMetrics");
  await page.close();
  return { wall, thread: 1000 * metrics.find(({ name }) => name === "ThreadTime").value };
}

for (const [number, address] of argv.slice(2).entries()) {
  const loads = [await load(address)];
  while (loads.length < ROUNDS && loads[0].wall < LONG_MILLIS) loads.push(await load(address));
  for (const clock of ["wall", "thread"]) {
    const times = loads.map((one) => one[clock]).sort((a, b) => a - b);
    console.log(`${clock}_${number}`, times[times.length >> 1]);
  }
}
await browser.close();
