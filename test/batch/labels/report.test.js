// The page of --report, in Chromium. Set PLATEAU_TEST_SCREENSHOTS to a folder to keep its pictures.
import { chmodSync, statSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, expect, test } from "vitest";
import { SIZES, startBrowser } from "../../support/browser.js";
import { inProcessWorkspace } from "../in-process.js";
import { scriptedRun } from "./scripted.js";

const MARKUP = '</text></title><img src=x onerror="alert(1)">&amp;';
const LABELS = ["billing", "01", "1", "<b>&lt;", MARKUP];

let browser;
beforeAll(async () => {
  browser = await startBrowser();
});
afterAll(() => browser?.close());

/** Opens it at each size. It must load nothing, log nothing, and fit the screen. */
async function openReport(space, name) {
  const page = await browser.newPage();
  const url = pathToFileURL(space.path("report.html")).href;
  const events = [];
  page.on("request", (request) => events.push(request.url()));
  page.on("console", (message) => events.push(message.text()));
  await page.goto(url);
  for (const [size, viewport] of Object.entries(SIZES)) {
    await page.setViewportSize(viewport);
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(viewport.width);
    const folder = process.env.PLATEAU_TEST_SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `report-${name}-${size}.png`), fullPage: true });
  }
  expect(events).toEqual([url]);
  expect(await page.locator("script, img, b, link, a").count()).toBe(0);
  expect(
    await page.locator("svg").evaluateAll((all) => all.filter((svg) => /NaN/.test(svg.outerHTML)).length),
  ).toBe(0);
  return page;
}

const textsIn = (page, chart, part) =>
  page.locator(`svg[aria-label="${chart}"] g[aria-label="${part}"] text`).allTextContents();

test("it shows the matrix, the curve, the spread and the surest mistakes, and cells stay text", async () => {
  const rows = Array.from({ length: 50 }, (_, at) => ({
    text: `${at} ${MARKUP}`,
    gold: LABELS[at % 5],
    answer: at >= 47 ? "billing" : LABELS[at % 5],
    confidence: 0.99 - at / 100,
  }));
  const { space, run } = await scriptedRun(LABELS, rows, { name: MARKUP });
  chmodSync(space.path("out.csv"), 0o600);
  const { output } = await run("--gold", "gold", "--target-accuracy", 0.9, "--report", "report.html");
  expect(output).toContain("0 rows to run");
  expect(statSync(space.path("report.html")).mode & 0o777).toBe(0o600);

  const page = await openReport(space, "gold");
  expect(await page.locator("h2").textContent()).toBe(MARKUP);
  expect(await page.locator(".figure").allTextContents()).toEqual(["50", "94.0%", "50", "2"]);
  expect((await textsIn(page, "Confusion matrix", "text")).join()).toBe("10,10,1,9,1,9,1,9");
  expect((await textsIn(page, "Confusion matrix", "y-axis tick label")).slice(0, 4)).toEqual(
    LABELS.slice(0, 4),
  );
  expect((await textsIn(page, "Rows for each label", "text")).join()).toBe(
    "13 (26%),10 (20%),9 (18%),9 (18%),9 (18%)",
  );
  expect(await textsIn(page, "Accuracy against the share of rows kept", "text")).toEqual(["Target 90%"]);
  expect(await page.locator("tr").nth(1).locator("td").allTextContents()).toEqual([
    "billing",
    "76.9%",
    "100.0%",
    "10",
  ]);
  expect(await page.locator("blockquote").allTextContents()).toEqual(rows.slice(47).map(({ text }) => text));
});

test("with many labels it shows those that matter, and with no gold their spread alone", async () => {
  const labels = Array.from({ length: 40 }, (_, at) => `topic_${at}`);
  const rows = labels.map((gold, at) => ({
    text: gold,
    gold,
    answer: labels[Math.min(at, 36)],
    confidence: 0.8,
  }));
  const { space, run } = await scriptedRun(labels, rows);
  await run("--gold", "gold", "--report", "report.html");
  const shown = await textsIn(await openReport(space, "many"), "Confusion matrix", "y-axis tick label");
  expect([shown.length, shown.at(-1)]).toEqual([30, "topic_39"]);

  await run("--report", "report.html");
  const page = await openReport(space, "no-gold");
  expect(await page.locator("h3").allTextContents()).toEqual([
    "The spread of labels",
    "The spread of confidence",
  ]);
});

test("it replaces no file but a report", async () => {
  const space = inProcessWorkspace();
  space.write("in.csv", "text\nOne\n");
  space.write("mine.html", "<p>Mine</p>");
  const run = (report) =>
    space.run(["in.csv", "-o", "out.html", "--prompt", "{{text}}", "--choices", "a,b", "--report", report]);
  await expect(run("mine.html")).rejects.toThrow("is not a report");
  await expect(run("in.csv")).rejects.toThrow("Name it .html");
  await expect(run("./out.html")).rejects.toThrow("the same file");
  await expect(run("absent/report.html")).rejects.toThrow("does not exist");
  expect(space.read("mine.html")).toBe("<p>Mine</p>");
});
