// Chromium, and pages that fail their test if they ask another host, break their policy or throw.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after } from "node:test";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

export const { PAGE, TOKEN } = process.env;

/** What `profiler report --json` says of the agent's samples. */
export const report = JSON.parse(readFileSync("report.json", "utf8"));

const PATIENCE = 120_000;

export const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
  ],
  timeout: PATIENCE,
});
after(() => browser.close());

export const served = (fields = "") => `${PAGE}#token=${TOKEN}&${fields}`;
export const saved = (name) => pathToFileURL(name).href;

export async function open(t, address, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1400, height: 900 }, ...options });
  context.setDefaultTimeout(PATIENCE);
  const page = await context.newPage();
  const faults = [];
  const home = address.split("#")[0];
  await page.exposeFunction("violated", (directive) => faults.push(`violated ${directive}`));
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) =>
      window.violated(event.violatedDirective),
    ),
  );
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`dialog ${dialog.message()}`));
  page.on("request", (request) => {
    const url = request.url().split("#")[0];
    const isOwn = url === home || (home === PAGE && url.startsWith(`${PAGE}page/`));
    if (!isOwn || url.includes(TOKEN)) faults.push(`asked for ${url}`);
  });
  page.on(
    "response",
    (response) => response.headers()["www-authenticate"] && faults.push("a password prompt"),
  );
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(address);
  await settle(page);
  return { page, faults };
}

/** Waits until nothing is loading, and all is drawn. */
export async function settle(page) {
  await page.locator("body[aria-busy=false]").waitFor();
  await page.evaluate(
    () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))),
  );
}

export async function press(page, ...keys) {
  for (const key of keys) {
    await page.keyboard.press(key);
    await settle(page);
  }
}

export async function click(page, name) {
  await page
    .getByRole("button", { name, exact: typeof name === "string" })
    .first()
    .click();
  await settle(page);
}

export async function search(page, text) {
  await page.getByRole("searchbox").fill(text);
  await page.getByRole("searchbox").blur();
  await settle(page);
}

/** The table, as a name and the texts and looks of the figures for each row. */
export const rows = (page) =>
  page.locator("tbody tr").evaluateAll((lines) =>
    lines.map((line) => ({
      name: line.querySelector(".whole").textContent,
      cells: [...line.cells].slice(2).map((cell) => cell.lastChild.textContent),
      looks: [...line.cells].slice(2).map((cell) => cell.classList[1]),
    })),
  );

export const names = async (page) => (await rows(page)).map(({ name }) => name);

/** For each side. */
export async function samples(page) {
  const texts = await page.locator(".summary").allTextContents();
  return texts.map((text) => Number(/([\d,]+) samples?/.exec(text)[1].replaceAll(",", "")));
}

export const tooltip = (page) => page.getByRole("tooltip").innerText();

/** The names along a graph's heaviest path, read by keyboard. */
export async function heaviestPath(page, graph, length) {
  await page.mouse.move(0, 0);
  await page.getByRole("application", { name: graph }).blur();
  await page.getByRole("application", { name: graph }).focus();
  const found = [];
  while (found.length < length) {
    await page.keyboard.press(graph === "Callers" ? "ArrowUp" : "ArrowDown");
    found.push(await page.locator(".tooltip .name").textContent());
  }
  return found;
}

/** The table has the functions of `report`, with the same shares. */
export async function assertAgreesWithReport(page, wanted) {
  assert.deepEqual(await samples(page), [Number(report.total.samples)]);
  for (const name of wanted) {
    await search(page, name);
    const row = (await rows(page)).find((row) => row.name === name);
    const listed = report.functions.find(({ frame }) => frame.function === name);
    [listed.self_weight, listed.total_weight].forEach((weight, at) => {
      const share = (100 * (weight?.value ?? 0)) / report.total.value;
      const shown = parseFloat(row.cells[at].replace(/^[<>]/, ""));
      assert.ok(Math.abs(shown - share) <= 0.1, `${name}: ${row.cells[at]} for ${share}%`);
    });
  }
  await search(page, "");
}
