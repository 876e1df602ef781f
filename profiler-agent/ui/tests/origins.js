// Run by `tests/live/serving/limits.rs`, against an agent that asks for no token.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import test from "node:test";

import { browser, PAGE } from "./browser.js";

/** Each request's status, as far as a page at `address` can see it. */
async function statuses(t, address, agent) {
  const page = await browser.newPage();
  t.after(() => page.close());
  await page.goto(address, { timeout: 0 });
  return page.evaluate((agent) => {
    const post = { method: "POST", headers: { "content-type": "application/json" }, body: "{}" };
    const ask = ([path, options]) =>
      fetch(agent + path, options).then(
        (answer) => answer.status,
        () => "unreadable",
      );
    const requests = [["metrics"], ["page/info", post], ["profiler.v1.Profiler/Status", post]];
    return Promise.all(requests.map(ask));
  }, agent);
}

test("only its own origin reads the agent", async (t) => {
  assert.deepEqual(await statuses(t, `${PAGE}healthz`, PAGE), [200, 200, 200]);

  const other = createServer((_, response) => response.end("another site"));
  await once(other.listen(0, "127.0.0.1"), "listening");
  t.after(() => other.close());
  const seen = await statuses(t, `http://127.0.0.1:${other.address().port}/`, PAGE);
  assert.deepEqual(seen, Array(3).fill("unreadable"));
});

test("a foreign name for loopback reads nothing", async (t) => {
  // Chromium resolves every such name to loopback, by itself.
  const rebound = PAGE.replace("127.0.0.1", "other.localhost");
  assert.deepEqual(await statuses(t, `${rebound}healthz`, rebound), [403, 403, 403]);
});
