// What the status page says of work: failures from every road, waits, batches and jobs, and who may see them.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { formatMilliseconds } from "../../assets/status/format.js";
import { SLOTS, SMALL_ENGINE } from "../batch/command.js";
import { batchesAt } from "../batch/hosted.js";
import { markedRows, startWitness } from "../batch/witness.js";
import { startBrowser } from "../support/browser.js";
import { bullmqAt } from "../support/bullmq.js";
import { tokens } from "../support/jobs.js";
import { keyOf, startSharedFleet } from "../support/owners.js";
import { open, openStatusPage, shows } from "./viewer.js";

const MARKUP = "<img src=x onerror=alert(1)>";
const TOO_LONG = { prompt: "Hello", max_tokens: 100_000 };
const ROWS = 60;

let witness, fleet, browser, viewer, batches, batch;

beforeAll(async () => {
  witness = await startWitness({ stepMs: 5 });
  fleet = await startSharedFleet({ workerFlags: [...SMALL_ENGINE, "--queue", "mine"], env: witness.env() });
  batches = batchesAt(fleet.url, keyOf("alice"));
  browser = await startBrowser();
  viewer = await openStatusPage(browser, fleet.url, keyOf("operator"));
});
afterAll(async () => {
  witness?.allow();
  await browser?.close();
  await fleet?.stop();
  witness?.close();
});

/** Opens the cause that has `count`, and then its failure called `name`. Gives the text that this opens to. */
async function openFailure(count, name) {
  const cause = viewer.row("failures", count);
  await open(cause);
  const failure = cause.locator("details", { hasText: name });
  await open(failure);
  return failure.locator(".opened").innerText();
}

// These are the steps of one story, and each looks at what the steps before it left.
describe("a day of work", { shuffle: false }, () => {
  test("the first screen of an idle fleet names its model, and has no alert", async () => {
    const { page, answer, expectReadable } = viewer;
    const model = page.getByRole("region", { name: "Models" }).getByRole("link");
    await shows(model, /^tiny1 worker ready.*idle$/);
    for (const question of ["Failures", "Longest wait", "Backlog"]) await shows(answer(question), "None");
    expect(await page.locator("#alerts").getByRole("alert").count()).toBe(0);
    await expectReadable("idle", [model, page.locator("#answers")]);
  });

  test("a failed job opens to its error", async () => {
    const { id, error } = await fleet.alice.run(TOO_LONG);
    expect(await openFailure("1 job", id)).toContain(`${error.code} ${error.message}`);
  });

  test("a failed direct call opens to its error, under its request's id", async () => {
    const { headers, body } = await fleet.alice.call("POST", "/v1/completions", TOO_LONG);
    const shown = await openFailure("1 direct call", headers.get("x-request-id"));
    expect(shown).toContain(`${body.error.code} ${body.error.message}`);
    expect(shown).toContain("HTTP 400 · /v1/completions");
  });

  test("a job that failed in an application's queue opens to its error", async () => {
    const queue = bullmqAt(fleet.redisUrl).queue("mine");
    const { id } = await queue.add("complete", { url: "/v1/completions", body: TOO_LONG });
    expect(await openFailure("1 queue job", `job ${id} of bull:mine`)).toMatch(
      /context_length_exceeded .* 1024/,
    );
  });

  test("a batch that failed as a whole opens to its error", async () => {
    const { id, errors } = await batches.ended((await batches.create("\n")).id);
    expect(await openFailure(/1 batch(?! row)/, id)).toContain(errors.data[0].code);
    await open(viewer.row("batches", id));
    expect(await viewer.row("batches", id).locator(".error").innerText()).toContain(errors.data[0].message);
    await open(viewer.row("batches", id));
  });

  test("a running batch has its time left, and its failed rows open to their lines and messages", async () => {
    // The engine stands still halfway through the batch.
    witness.allow(ROWS / 2);
    const rows = markedRows(ROWS, 60).map((row, index) => (index < 3 ? { ...row, body: TOO_LONG } : row));
    batch = await batches.create(rows, { keep_order: true });
    await witness.reached(ROWS / 2);
    await batches.when(batch.id, ({ request_counts }) => request_counts.completed >= ROWS / 2 - SLOTS);
    const row = viewer.row("batches", batch.id);
    await shows(row.locator("summary"), / of 60 rows, 3 failed · \d+ (s|min) left/);
    await shows(viewer.answer("Batches end in"), /^\d+ (s|min)$/);
    await open(row);
    expect(await row.locator(".failed-row").allInnerTexts()).toEqual(
      [1, 2, 3].map((line) =>
        expect.stringMatching(
          `^Line ${line} · custom_id: row-${line - 1}\\s+context_length_exceeded .* 1024`,
        ),
      ),
    );
    expect(await openFailure("3 batch rows", `line 2 of ${batch.id}`)).toContain("custom_id: row-1");
    await shows(viewer.answer("Failures"), /^7$/);
  });

  test("the first screen says that a call waits inside a worker, in the light and in the dark", async () => {
    const { page, answer, expectReadable } = viewer;
    const call = fleet.alice.call("POST", "/v1/completions", tokens(1));
    await shows(page.getByRole("link", { name: "Longest wait" }), /\d s\s*a job or call waits for tiny/);
    await shows(page.getByRole("link", { name: "Backlog" }), /1 job or call · \d+ batch rows/);
    const queue = page.getByRole("row", { name: "tiny jobs and calls" });
    await shows(queue.locator("[data-label=Waiting]"), /^1$/);
    await open(viewer.row("backlog", "direct call"));
    expect(await viewer.row("backlog", "direct call").innerText()).toContain("/v1/completions · tiny");

    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await expectReadable("busy", [page.locator("#models"), page.locator("#answers")]);
    await page.emulateMedia({ colorScheme: "dark" });
    expect(await background()).not.toBe(light);
    await expectReadable("busy-dark");
    await page.emulateMedia({ colorScheme: "light" });

    await batches.client.batches.cancel(batch.id);
    await batches.ended(batch.id);
    witness.allow();
    expect((await call).status).toBe(200);
    await shows(answer("Longest wait"), "None");
  });

  test("the rows that a cancel left are not run, and are no failure", async () => {
    const { status, request_counts: counts } = await batches.ended(batch.id);
    expect(status).toBe("cancelled");
    expect(counts.failed).toBeGreaterThan(3);
    const line = `${counts.completed + 3} of 60 rows, 3 failed, ${counts.failed - 3} not run`;
    await shows(viewer.row("batches", batch.id).locator("summary"), new RegExp(`cancelled.*${line}`));
    expect(await viewer.answer("Failures").textContent()).toBe("7");
    await viewer.expectReadable("cancelled");
  });

  test("a job opens to its timings and its receipt", async () => {
    const { id, memory, timings } = await fleet.alice.run(tokens(20));
    const row = viewer.row("jobs", new RegExp(`${id}completed`));
    await open(row);
    const shown = (...names) =>
      Promise.all(
        names.map((name) => row.locator(".facts > div", { hasText: name }).locator("dd").innerText()),
      );
    expect(await shown("KV reserved", "KV peak", "Left behind")).toEqual([
      String(memory.kv_tokens_reserved),
      String(memory.kv_tokens_peak),
      "0 B",
    ]);
    expect(await shown("Queued", "First token", "Total")).toEqual(
      Object.values(timings).map(formatMilliseconds),
    );
  });

  test("users' text stays text, and stays on the screen however long it is", async () => {
    const metadata = { [MARKUP]: { deep: MARKUP }, long: "x".repeat(500) };
    const job = await fleet.alice.run(TOO_LONG, { metadata });
    const failure = { status: 400, error: { code: MARKUP, message: MARKUP } };
    await fleet.redis.client.hset(`{plateau}:job:${job.id}`, "failure", JSON.stringify(failure));
    const rows = [{ ...markedRows(1)[0], custom_id: MARKUP, body: TOO_LONG }];
    const { id } = await batches.create(rows, { metadata: { name: MARKUP } });

    await shows(viewer.row("jobs", job.id), `${MARKUP} ${MARKUP}`);
    await shows(viewer.row("jobs", job.id), `${MARKUP}: {"deep":"${MARKUP}"}`);
    await shows(viewer.row("batches", id), `name: ${MARKUP}`);
    await shows(viewer.row("batches", id), `custom_id: ${MARKUP}`);
    expect(await viewer.page.locator("main img").count()).toBe(0);
    await viewer.expectReadable("markup");
  });

  test("an operator sees whose work it is, an owner sees its own, and another owner sees none of it", async () => {
    await shows(viewer.row("batches", batch.id).locator("summary"), "alice");
    await shows(viewer.page.locator("#usage"), "alice");
    const alice = await openStatusPage(browser, fleet.url, keyOf("alice"));
    expect(await alice.row("batches", batch.id).count()).toBe(1);
    const bob = await openStatusPage(browser, fleet.url, keyOf("bob"));
    expect(await bob.page.locator("body").textContent()).not.toMatch(/alice|job_|batch_|context_length/);
  });
});
