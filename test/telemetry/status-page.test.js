// The status page in Chromium, on a real fleet. Set PLATEAU_TEST_SCREENSHOTS to a folder to keep its pictures.
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { formatMilliseconds } from "../../assets/status/format.js";
import { SLOTS, SMALL_ENGINE } from "../batch/command.js";
import { batchesAt } from "../batch/hosted.js";
import { markedRows, startWitness } from "../batch/witness.js";
import { SIZES, startBrowser } from "../support/browser.js";
import { tokens } from "../support/jobs.js";
import { generatedModel } from "../support/models.js";
import { keyOf, startSharedFleet } from "../support/owners.js";
import { until } from "../support/processes.js";

const MARKUP = "<img src=x onerror=alert(1)>";

const ROWS = 60;
const requests = [];
const errors = [];
let witness, fleet, browser, page, failed, job, batch;

async function openPage(name) {
  const opened = await browser.newPage({
    viewport: SIZES.desktop,
    httpCredentials: { username: "", password: keyOf(name) },
  });
  opened.setDefaultTimeout(60_000);
  opened.on("request", (request) => requests.push(request.url()));
  opened.on("pageerror", (error) => errors.push(error.message));
  opened.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  await opened.goto(fleet.url);
  return opened;
}

const answerTo = (question, on = page) =>
  on.locator("#answers > div", { hasText: question }).locator("dd").first();

beforeAll(async () => {
  witness = await startWitness({ stepMs: 5 });
  fleet = await startSharedFleet({ workerFlags: [...SMALL_ENGINE, "--queue", "mine"], env: witness.env() });
  browser = await startBrowser();
  page = await openPage("alice");
});
afterAll(async () => {
  witness?.allow();
  await browser?.close();
  await fleet?.stop();
  witness?.close();
});

// These are the steps of one story, and each looks at what the steps before it left.
describe("from an empty fleet to a dead one", { shuffle: false }, () => {
  test("it answers whether anything is failing, how long the wait is, and when a batch will end", async () => {
    await page.getByText("No jobs yet.").waitFor();
    expect(await answerTo("Failures").textContent()).toBe("None");
    const { alice } = fleet;
    failed = await alice.run({ prompt: "Hello", max_tokens: 100_000 });
    job = await alice.run(tokens(200), { metadata: { note: MARKUP } });

    // The engine stands still halfway through the batch, and a job waits behind it.
    witness.allow(ROWS / 2);
    const bodies = markedRows(ROWS, 60).map(({ body }, index) =>
      index < 3 ? { prompt: [1, 100_000] } : body,
    );
    batch = await alice.submitBatch(bodies);
    await witness.reached(ROWS / 2);
    await alice.submit(tokens(1));
    const { request_counts: counts } = await until(async () => {
      const { body } = await alice.call("GET", `/v1/batches/${batch.id}`);
      const { completed, failed } = body.request_counts;
      return failed === 3 && completed >= ROWS / 2 - SLOTS && body;
    });
    const line = page.locator("#batches article", { hasText: batch.id });
    await line.getByText(/ of 60 rows, 3 failed · \d+ (s|min) left/).waitFor();
    await answerTo("Batches end in")
      .getByText(/^\d+ (s|min)$/)
      .waitFor();
    await answerTo("Longest wait")
      .getByText(/^[1-9]\d* s$/)
      .waitFor();
    await answerTo("Failures").getByText("4", { exact: true }).waitFor();
    const backlog = Number.parseInt(await answerTo("Backlog").textContent(), 10);
    expect(backlog).toBeGreaterThan(ROWS / 2 - 3);
    expect(backlog).toBeLessThanOrEqual(1 + ROWS - counts.completed - counts.failed);
    expect(await page.locator("#failures .causes > div").allTextContents()).toEqual([
      expect.stringMatching(/3 batch rows$/),
      "context_length_exceeded1 job",
    ]);
    expect(await page.locator("#queues tbody tr").allTextContents()).toContainEqual(
      expect.stringContaining("bull:mine"),
    );
  });

  test("a job opens to its timings, its receipt and its whole error, and stays open", async () => {
    const details = page.locator("#jobs details", { hasText: job.id });
    await details.locator("summary").click();
    const shown = (name) => details.locator(".facts > div", { hasText: name }).locator("dd").innerText();
    expect([await shown("KV reserved"), await shown("KV peak")].map(Number)).toEqual([
      job.memory.kv_tokens_reserved,
      job.memory.kv_tokens_peak,
    ]);
    expect(await shown("Left behind")).toBe("0 B");
    expect([await shown("Queued"), await shown("First token"), await shown("Total")]).toEqual(
      Object.values(job.timings).map(formatMilliseconds),
    );
    await details.locator("summary").click();

    await page.locator("#failures summary", { hasText: failed.id }).click();
    for (let poll = 0; poll < 2; poll++) await page.waitForResponse(/overview/);
    expect(await page.locator("#failures .error").innerText()).toBe(
      `${failed.error.code} ${failed.error.message}`,
    );
  });

  test("every process has a chart of its memory, under its ceiling or plan", async () => {
    expect(await page.locator("#processes h3").allTextContents()).toEqual(["API", "Worker", "Redis"]);
    const charts = await page.$$eval(".chart", (all) =>
      all.map((chart) => ({
        limitY: chart.querySelector(".ceiling").y1.baseVal.value,
        lineYs: [...chart.querySelector(".line").points].map((point) => point.y),
      })),
    );
    expect(charts.length).toBeGreaterThanOrEqual(4);
    for (const { limitY, lineYs } of charts) {
      expect(lineYs.length).toBeGreaterThan(2);
      expect(Math.min(...lineYs)).toBeGreaterThan(limitY);
    }
  });

  test.each(Object.keys(SIZES))(
    "it fits a %s, with the answers on the first screen and no error cut off",
    async (name) => {
      const { width, height } = SIZES[name];
      await page.setViewportSize(SIZES[name]);
      await page.evaluate(() => scrollTo(0, 0));
      for (let poll = 0; poll < 2; poll++) await page.waitForResponse(/overview/);
      const folder = process.env.PLATEAU_TEST_SCREENSHOTS;
      await page.screenshot({ path: folder && join(folder, `${name}.png`), fullPage: true });
      const layout = await page.evaluate(() => ({
        width: document.documentElement.scrollWidth,
        answersEnd: document.getElementById("answers").getBoundingClientRect().bottom,
        cutOff: [...document.querySelectorAll(".error, .batch, #answers dd, summary")].filter(
          (node) => node.scrollWidth > node.clientWidth,
        ).length,
      }));
      expect(layout.width).toBeLessThanOrEqual(width);
      expect(layout.answersEnd).toBeLessThan(height);
      expect(layout.cutOff).toBe(0);
    },
  );

  test("users' text stays text, in metadata and in errors, and nothing comes from outside", async () => {
    witness.allow();
    await fleet.alice.finishedBatch(batch.id);
    const quoted = await fleet.alice.run({ prompt: [100_000] }, { metadata: { [MARKUP]: { deep: MARKUP } } });
    const { id: input_file_id } = await batchesAt(fleet.url, keyOf("alice")).upload(markedRows(1));
    await fleet.alice.call("POST", "/v1/batches", {
      input_file_id,
      endpoint: "/v1/completions",
      metadata: { name: MARKUP },
    });
    await fleet.redis.client.hset(
      `{plateau}:job:${quoted.id}`,
      "failure",
      JSON.stringify({ status: 400, error: { code: MARKUP, message: MARKUP } }),
    );

    await page.locator("#batches").getByText(`name: ${MARKUP}`).waitFor();
    const details = page.locator("#jobs details", { hasText: quoted.id });
    await details.locator(".error", { hasText: `${MARKUP} ${MARKUP}` }).waitFor({ state: "attached" });
    expect(await details.textContent()).toContain(`${MARKUP}: {"deep":"${MARKUP}"}`);
    expect(await page.locator("main img").count()).toBe(0);
    expect(errors).toEqual([]);
    expect(requests.filter((url) => !url.startsWith(`${fleet.url}/`))).toEqual([]);
  });

  test("another owner sees none of it, and an operator sees whose it is", async () => {
    const bobs = await openPage("bob");
    await bobs.getByText("No jobs yet.").waitFor();
    expect(await bobs.locator("body").textContent()).not.toMatch(/alice|job_|batch_/);
    await bobs.close();
    const operators = await openPage("operator");
    await operators.locator("#batches article", { hasText: batch.id }).getByText("alice").waitFor();
    await operators.locator("#usage").getByText("alice").waitFor();
    await operators.close();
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
    await fleet.alice.submit(tokens(1));
    await page.getByRole("alert").getByText("Work is waiting for tiny").waitFor();
    await fleet.api.kill();
    await page.getByText("out of date").waitFor();
    expect(await page.locator("#jobs details").count()).toBeGreaterThanOrEqual(4);
  });
});
