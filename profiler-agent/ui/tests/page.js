// Run by `tests/live/page.rs`, in a folder with pages saved from `tests/programs/page.c`.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import test from "node:test";

import {
  PAGE,
  TOKEN,
  assertAgreesWithReport,
  click,
  heaviestPath,
  names,
  open,
  press,
  report,
  rows,
  samples,
  saved,
  search,
  served,
  settle,
  tooltip,
} from "./browser.js";

const HOSTILE_FUNCTION = '</script><img src=x onerror=alert(1)>"&amp;';
const HOSTILE_THREAD = '<b>"\\\ufffd\ufffd</b>';
const ALL_SAMPLES = Number(report.total.samples);

/** A digest of what the graph shows. */
async function pixels(page) {
  const image = await page
    .locator(".flame:visible canvas")
    .evaluate((canvas) => canvas.toDataURL());
  return createHash("sha256").update(image).digest("hex");
}

async function addFilter(page, label, value) {
  await press(page, "f");
  for (const text of [label, value]) {
    await page.getByRole("dialog").getByRole("button").first().waitFor();
    await page.getByRole("dialog").getByRole("textbox").fill(text);
    await page.keyboard.press("Enter");
  }
  await settle(page);
}

async function drag(page, from, to) {
  const { x, y, width } = await page.locator(".track").last().boundingBox();
  await page.mouse.move(x + from * width, y + 20);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 20);
  await page.mouse.up();
  await settle(page);
}

async function assertThreadsDiffer(page) {
  const all = await rows(page);
  assert.deepEqual(
    [all[0].name, all[0].cells[0], all[0].looks[2]],
    [HOSTILE_FUNCTION, "0%", "rise"],
  );
  assert.equal(all.find(({ name }) => name === "landing").looks[2], "fall");
}

for (const [mode, address] of Object.entries({ served: served(), saved: saved("report.html") })) {
  test(`${mode}: the table agrees with the command line, and sorts`, async (t) => {
    const { page } = await open(t, address);
    await assertAgreesWithReport(page, ["checksum", "main", "descend", HOSTILE_FUNCTION]);
    assert.equal((await names(page))[0], report.functions[0].frame.function);
    await click(page, /^Total/);
    const totals = (await rows(page)).map(({ cells }) => parseFloat(cells[1].replace("<", "")));
    assert.deepEqual(
      totals,
      totals.toSorted((a, b) => b - a),
    );
    await click(page, /^Total/);
    assert.ok(parseFloat((await rows(page))[0].cells[1].replace("<", "")) < totals[0]);

    await search(page, "^(READ_zeros|jumper)$");
    assert.deepEqual((await names(page)).sort(), ["jumper", "read_zeros"]);
    await click(page, "Only these");
    const [kept] = await samples(page);
    await page.goBack();
    await settle(page);
    await click(page, "Hide these");
    assert.ok(kept > 0);
    assert.deepEqual(await samples(page), [ALL_SAMPLES - kept]);
  });

  test(`${mode}: graphs zoom, invert and fold, and a link holds it all`, async (t) => {
    const { page } = await open(t, address);
    assert.deepEqual(await heaviestPath(page, "Flame graph", 2), ["page", "_start"]);
    await press(page, "o");
    assert.ok(!(await names(page)).includes("__libc_start_main"));
    assert.deepEqual(await heaviestPath(page, "Flame graph", 4), [
      "page",
      "_start",
      "main",
      "parse",
    ]);
    const whole = await pixels(page);
    await press(page, "Enter");
    assert.match(await page.locator(".zoomed").innerText(), /parse/);
    await search(page, "check");
    const zoomed = await pixels(page);
    assert.notEqual(zoomed, whole);

    await click(page, "Copy link");
    const link = await page.getByRole("textbox", { name: "Link" }).inputValue();
    assert.ok(!link.includes(TOKEN));
    const other = await open(t, mode === "served" ? `${link}&token=${TOKEN}` : link);
    assert.equal(await pixels(other.page), zoomed);
    assert.deepEqual(await rows(other.page), await rows(page));

    await press(page, "Escape", "Escape", "Escape");
    assert.equal(await pixels(page), whole);
    await press(page, "i");
    assert.deepEqual(await heaviestPath(page, "Flame graph", 3), ["checksum", "parse", "main"]);
    await press(page, "ArrowUp", "c");
    assert.equal(await page.locator(".subject .name").innerText(), "parse");
    assert.deepEqual(await heaviestPath(page, "Callers", 2), ["main", "_start"]);
    await press(page, "ArrowDown", "ArrowRight");
    assert.match(await tooltip(page), /^second_thread/);
    assert.deepEqual(await heaviestPath(page, "Flame graph", 1), ["checksum"]);
  });

  test(`${mode}: the pointer reads, zooms and opens a frame's menu`, async (t) => {
    const { page } = await open(t, address);
    const [graph, position] = [page.locator(".flame:visible"), { x: 30, y: 50 }];
    await graph.hover({ position });
    assert.match(await tooltip(page), /^_start\s.*Total\s+[\d.]+%.*samples/s);
    await graph.click({ position });
    assert.match(await page.locator(".zoomed").innerText(), /_start/);
    await graph.click({ position, button: "right" });
    await page.getByRole("dialog").getByRole("button", { name: "Hide its stacks" }).click();
    await settle(page);
    assert.equal((await names(page))[0], HOSTILE_FUNCTION);
  });

  test(`${mode}: frames say what they are, and names stay text`, async (t) => {
    const { page } = await open(t, address);
    const calls = async (name) => {
      await search(page, name);
      await page.locator("tbody tr", { has: page.getByText(name, { exact: true }) }).click();
      await settle(page);
    };
    await calls("parse");
    await heaviestPath(page, "Flame graph", 1);
    assert.match(await tooltip(page), /^checksum\s+Own code.*page\.c.*Inlined: /s);
    await calls("landing");
    await heaviestPath(page, "Callers", 1);
    assert.match(await tooltip(page), /^jumper.*Restored: /s);
    await calls("descend");
    await heaviestPath(page, "Callers", 1);
    assert.match(
      await tooltip(page),
      /^\[truncated: deeper than 1024 frames\].*frames nearest the leaf are kept/s,
    );
    await calls("read_zeros");
    await heaviestPath(page, "Flame graph", 1);
    assert.match(await tooltip(page), /Library · /);
    await heaviestPath(page, "Flame graph", 5);
    assert.match(await tooltip(page), /Kernel/);

    await calls(HOSTILE_FUNCTION);
    assert.equal(await page.locator(".subject .name").textContent(), HOSTILE_FUNCTION);
    await addFilter(page, "thread", "<b>");
    assert.equal(await page.locator(".chip .strong").textContent(), HOSTILE_THREAD);
    await page.reload();
    await settle(page);
    assert.equal(await page.locator("img, b").count(), 0);
    await search(page, "");
    assert.equal((await names(page))[0], HOSTILE_FUNCTION);
    assert.ok(!(await names(page)).includes("main"));
  });

  test(`${mode}: two selections are compared`, async (t) => {
    const { page } = await open(t, address);
    const sides = "base.range=15m&base.where=thread+%3D+page&where=thread+!%3D+page&measure=share";
    await page.goto(`${address.split("#")[0]}#${sides}`);
    await page.locator(".diff").waitFor();
    const [before, after] = await samples(page);
    assert.equal(before + after, ALL_SAMPLES);
    await assertThreadsDiffer(page);
    await click(page, "Compare");
    assert.deepEqual(await samples(page), [after]);
  });

  test(`${mode}: the policy stops markup, a request and a style`, async (t) => {
    const { page, faults } = await open(t, address);
    await page.evaluate(async () => {
      const attempts = [
        async () => (document.body.innerHTML = "<b>"),
        () => fetch("data:,"),
        async () => document.body.setAttribute("style", "color: red"),
      ];
      for (const attempt of attempts) {
        await new Promise((done) => {
          addEventListener("securitypolicyviolation", done, { once: true });
          attempt().catch(() => {});
        });
      }
    });
    await settle(page);
    const directives = ["require-trusted-types-for", "connect-src", "style-src-attr"];
    assert.deepEqual(
      [...new Set(faults.splice(0))],
      directives.map((directive) => `violated ${directive}`),
    );
  });
}

test("a saved comparison opens as one, with noise told apart", async (t) => {
  const { page } = await open(t, saved("diff.html"));
  await click(page, "Share");
  await assertThreadsDiffer(page);
  assert.match(await page.locator("footer").innerText(), /pale within noise/);
  assert.ok(
    (await rows(page)).some(({ cells, looks }) => cells[2] !== "0%" && looks[2] === "muted"),
  );
  await search(page, "^main$");
  await click(page, "Hide these");
  assert.ok(!(await names(page)).includes("landing"));
});

test("a recording has a timeline, whose parts add up", async (t) => {
  const { page } = await open(t, saved("record.html"));
  const counts = readFileSync("record.folded", "utf8").match(/\d+$/gm);
  const total = counts.reduce((sum, count) => sum + Number(count), 0);
  assert.deepEqual(await samples(page), [total]);
  await press(page, "d");
  const [before, after] = await samples(page);
  assert.ok(before > 0 && after > 0);
  assert.equal(before + after, total);
  await press(page, "d");
  await drag(page, 0.25, 0.7);
  const [part] = await samples(page);
  assert.ok(part > 0 && part < total, `${part} of ${total}`);
  await press(page, "Enter");
  assert.deepEqual(await samples(page), [part]);
  await click(page, "Whole recording");
  assert.deepEqual(await samples(page), [total]);
});

test("the agent's timeline selects by drag and by key, and filters by its legend", async (t) => {
  const { page } = await open(t, served());
  await drag(page, 0.001, 0.999);
  assert.match(page.url(), /pick=\d+0000-\d+0000/);
  assert.deepEqual(await samples(page), [ALL_SAMPLES]);
  await press(page, "Escape", "ArrowRight");
  const [start, end] = /pick=(\d+)-(\d+)/.exec(page.url()).slice(1);
  assert.equal(end - start, 10_000);
  await press(page, "Escape");
  await click(page, /by service_name/);
  await click(page, "thread");
  await click(page, /^<b>/);
  assert.equal((await names(page))[0], HOSTILE_FUNCTION);
});

test("data needs the token, which leaves the address and is in no cookie", async (t) => {
  for (const route of ["info", "labels", "stacks", "timeline"]) {
    assert.equal((await fetch(`${PAGE}page/${route}`, { method: "POST" })).status, 401);
  }
  assert.match(
    (await fetch(PAGE)).headers.get("content-security-policy"),
    /frame-ancestors 'none'/,
  );
  const { page } = await open(t, `${PAGE}#search=parse`);
  const signIn = async (token) => {
    await page.getByLabel("Token").fill(token);
    await press(page, "Enter");
  };
  await signIn("not the token é");
  await signIn("not-the-token");
  assert.match(await page.getByRole("alert").innerText(), /refused/);
  await signIn(` ${TOKEN} `);
  assert.ok((await names(page)).includes("parse"));
  await click(page, "Sign out");
  assert.equal(await page.locator("table").count(), 0);
  assert.equal(await page.evaluate(() => localStorage.length + sessionStorage.length), 0);

  await page.goto(served("graph=up"));
  await page.locator("table").waitFor();
  assert.equal(page.url(), `${PAGE}#graph=up`);
  assert.deepEqual(await page.context().cookies(), []);
});

test("empty and failed views say what to do", async (t) => {
  const { page } = await open(t, served());
  const visit = async (fields, title, remedy) => {
    await page.goto(`${PAGE}#${fields}`);
    await page.getByRole("heading", { name: title }).waitFor();
    await click(page, remedy);
    await page.locator(".flame:visible").waitFor();
    assert.deepEqual(await samples(page), [ALL_SAMPLES]);
  };
  await visit("where=pid+%3D+0", "No samples match", "Clear the selection");
  await visit("range=1000-2000", "No data in this range", "Show all history");
  await visit("graph=calls&fn=absent", "not in the selection", "Show all functions");
  await visit("where=pid+%3D~+(", "could not be loaded", "Reset the view");
  await page.context().setOffline(true);
  await press(page, "r");
  assert.match(await page.getByRole("alert").innerText(), /does not answer/);
  await page.context().setOffline(false);
  await click(page, "Try again");
  assert.deepEqual(await samples(page), [ALL_SAMPLES]);

  const empty = await open(t, saved("empty.html"));
  assert.match(await empty.page.locator(".notice").innerText(), /^No samples/);
});

test("the page follows the theme, and fits a phone", async (t) => {
  const { page } = await open(t, served(), {
    colorScheme: "dark",
    viewport: { width: 380, height: 800 },
  });
  const brightness = () =>
    page.evaluate(() =>
      parseInt(getComputedStyle(document.documentElement).backgroundColor.slice(4)),
    );
  const [dark, drawn] = [await brightness(), await pixels(page)];
  await click(page, "Light");
  assert.ok(dark < 50 && (await brightness()) > 200);
  assert.notEqual(await pixels(page), drawn);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380);
});
