// Draws a frame's rows with Grafana's panel in Chromium, and prints the texts that it painted.
//
//   node draw.js ROWS.json SCREENSHOT.png

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";
import { chromium } from "playwright-core";

const [rowsFile, screenshot] = process.argv.slice(2);
const bundle = await build({
  absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
  entryPoints: ["panel.js"],
  alias: { "@grafana/assistant": "./shims.js", "react-custom-scrollbars-2": "./shims.js" },
  bundle: true,
  write: false,
  define: { "process.env.NODE_ENV": '"production"', global: "window" },
  loader: { ".css": "empty" },
  logLevel: "error",
});

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], {
  encoding: "utf8",
}).trim();
const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage({ viewport: { width: 1400, height: 500 } });
  page.setDefaultTimeout(120_000);
  page.on("pageerror", async (error) => {
    console.error(error);
    await page.close();
  });
  // The page needs an origin, and nothing from the network.
  const body = '<!doctype html><main style="height: 480px; font-family: sans-serif"></main>';
  await page.route("**/*", (route) =>
    route.request().isNavigationRequest()
      ? route.fulfill({ contentType: "text/html", body })
      : route.abort(),
  );
  await page.goto("http://127.0.0.1/");
  await page.evaluate(() => {
    const { fillText } = CanvasRenderingContext2D.prototype;
    window.painted = new Set();
    CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
      window.painted.add(text);
      fillText.call(this, text, ...place);
    };
  });
  await page.addScriptTag({ content: bundle.outputFiles[0].text });
  await page.evaluate((rows) => window.draw(rows), JSON.parse(readFileSync(rowsFile, "utf8")));
  await page.waitForFunction(() => [...window.painted].some((text) => text.startsWith("total (")));
  await page.screenshot({ path: screenshot });
  console.log(await page.evaluate(() => [...window.painted].join("\n")));
} finally {
  await browser.close();
}
