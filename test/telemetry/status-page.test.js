// The status page in Chromium, on a real fleet. Set PLATEAU_TEST_SCREENSHOT to a file to keep a picture.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, expect, test } from "vitest";
import { generatedModel } from "../support/models.js";
import { startFleet } from "../support/service.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const OFFLINE = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--no-proxy-server",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

function findChromium() {
  const found = ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)))
    .find(existsSync);
  if (!found) throw new Error("This test needs chromium on PATH.");
  return found;
}

const requests = [];
const errors = [];
let fleet, browser, page;

beforeAll(async () => {
  fleet = await startFleet({ key: "the-key", apiFlags: ["--api-key", "the-key"] });
  browser = await chromium.launch({ executablePath: findChromium(), args: OFFLINE });
  page = await browser.newPage({ httpCredentials: { username: "", password: "the-key" } });
  page.setDefaultTimeout(60_000);
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
});
afterAll(async () => {
  await browser?.close();
  await fleet?.stop();
});

test("it shows memory under the ceiling, the queues, and jobs with their receipts as they arrive", async () => {
  await page.goto(fleet.url);
  await page.getByText("No jobs yet.").waitFor();
  const failed = await fleet.run({ prompt: [1, 100_000] });
  const job = await fleet.run(
    { prompt: "Hello", max_tokens: 200, ignore_eos: true },
    { metadata: { note: MARKUP } },
  );

  const row = page.locator("#jobs tr", { hasText: job.id }).filter({ hasText: "completed" });
  await row.waitFor();
  const [, , note, , reserved, peak, , , , retained] = await row.locator("td").allTextContents();
  expect([note, retained]).toEqual([`note: ${MARKUP}`, "0 B"]);
  expect([reserved, peak].map(Number)).toEqual([job.memory.kv_tokens_reserved, job.memory.kv_tokens_peak]);
  expect(await page.locator("#jobs tr", { hasText: failed.id }).textContent()).toContain(
    failed.error.message,
  );
  expect(await page.locator("#queues tbody tr").count()).toBe(3);

  const { ceilingY, lineYs } = await page.evaluate(() => ({
    ceilingY: document.querySelector(".chart .ceiling").y1.baseVal.value,
    lineYs: [...document.querySelector(".chart .line").points].map((point) => point.y),
  }));
  expect(lineYs.length).toBeGreaterThan(1);
  expect(Math.min(...lineYs)).toBeGreaterThan(ceilingY);

  await page.screenshot({ path: process.env.PLATEAU_TEST_SCREENSHOT, fullPage: true });
  expect(errors).toEqual([]);
  expect(requests.filter((url) => !url.startsWith(`${fleet.url}/`))).toEqual([]);
});

test("it fits a phone", async () => {
  await page.setViewportSize({ width: 375, height: 700 });
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(375);
});

test("it warns while two workers serve different weights", async () => {
  const other = await fleet.addWorker(["--model", await generatedModel({ name: "tiny", seed: 77 })]);
  const warning = page.getByText(/Workers serve different weights as tiny: fp_\w+, fp_/);
  await warning.waitFor();
  await other.stop();
  await warning.waitFor({ state: "detached" });
});

test("it says when no worker is up, and when it has lost the API", async () => {
  await fleet.workers[0].stop();
  await page.getByText("No worker is up.").waitFor();
  await fleet.api.kill();
  await page.getByText("out of date").waitFor();
  expect(await page.locator("#jobs tbody tr").count()).toBe(2);
});
