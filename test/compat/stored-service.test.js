// Today's service starts on the Redis and data folder of a release 1 that was killed an hour ago.
// What was stored must come back exactly. Newly generated text is not compared, as kernels may round differently.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Client } from "plateau-worker";
import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { batchesAt } from "../batch/hosted.js";
import { tinyModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_SECRET } from "../support/receiver.js";
import { startRedis } from "../support/redis.js";
import { plateau } from "../support/service.js";
import * as scenario from "./scenario.js";
import * as snapshot from "./snapshot.js";

const { savedAt, receiverHost } = JSON.parse(snapshot.readFixture("shown.json"));
const shiftMs = snapshot.shiftSince(savedAt);
/** What release 1's API showed before it was killed. */
const shown = JSON.parse(snapshot.shiftShownTimes(snapshot.readFixture("shown.json"), shiftMs));

let receiver, redis, dataDir, service, client, batches;

beforeAll(async () => {
  receiver = await startReceiver();
  redis = await startRedis();
  dataDir = mkdtempSync(join(tmpdir(), "plateau-data-"));
  const update = (text) =>
    snapshot.shiftStoredTimes(text, shiftMs).replaceAll(receiverHost, new URL(receiver.url).host);
  await snapshot.restoreRedis(redis.client, update(snapshot.readFixture("redis.jsonl")), shiftMs);
  snapshot.copyFolder(join(snapshot.FIXTURES, "data"), dataDir, update);

  service = plateau([
    ...["serve", "--redis", redis.url, "--data-dir", dataDir, "--port", 0, "--lock-duration", "2s"],
    ...["--model", await tinyModel(), "--device", "cpu", "--threads", 1],
    ...scenario.API_FLAGS,
    ...scenario.ENGINE_FLAGS,
  ]);
  const [, baseUrl] = await service.printed(/Ready at (http:[^\s"]+):\s/);
  client = new Client({ baseUrl, apiKey: scenario.API_KEY, maxRetries: 0 });
  batches = batchesAt(baseUrl, scenario.API_KEY);
});

afterAll(async () => {
  await service?.stop();
  await Promise.all([redis?.stop(), receiver?.close()]);
  rmSync(dataDir, { recursive: true, force: true });
});

async function verifiedEvent(id) {
  const [{ body, headers }] = await receiver.heard(id);
  return new Webhook(WEBHOOK_SECRET).verify(body, headers);
}

describe("finished jobs", () => {
  test.each(["completed", "streamed", "failed", "cancelled", "delivered"])(
    "a %s one reads as it did",
    async (name) => {
      const job = shown.jobs[name];
      expect(await client.get(job.id)).toMatchObject(job);
    },
  );

  test("the owner's list has every job, newest first", async () => {
    const ids = [];
    for await (const { id } of client.list()) ids.push(id);
    const stored = [...Object.values(shown.jobs), shown.inOutbox, { id: shown.runningId }, ...shown.waiting];
    expect(ids).toEqual(stored.map(({ id }) => id).reverse());
  });

  test("a stream can still be replayed", async () => {
    const { id, result } = shown.jobs.streamed;
    let text = "";
    for await (const { chunk } of client.events(id)) text += chunk?.choices[0]?.text ?? "";
    expect(text).toBe(result.choices[0].text);
  });

  test("an idempotency key still finds its job", async () => {
    const again = await client.submit(scenario.IDEMPOTENT_JOB, { idempotencyKey: scenario.IDEMPOTENCY_KEY });
    expect(again).toMatchObject(shown.jobs.completed);
  });
});

describe("unfinished jobs", () => {
  test.each([
    [0, 3],
    [1, 5],
  ])("waiting job %i runs once", async (index, completion_tokens) => {
    const { id, priority, metadata, created_at } = shown.waiting[index];
    expect(await client.wait(id)).toMatchObject({
      status: "completed",
      attempts: 1,
      result: { usage: { completion_tokens } },
      priority,
      metadata,
      created_at,
    });
  });

  test("the job that was running runs again", async () => {
    expect(await client.wait(shown.runningId)).toMatchObject({
      status: "completed",
      attempts: 2,
      result: { usage: { completion_tokens: scenario.RUNNING_JOB_TOKENS } },
    });
  });
});

describe("webhooks are signed with the stored secret", () => {
  test("for an event that was still in the outbox", async () => {
    const { id, result } = shown.inOutbox;
    expect(await verifiedEvent(id)).toMatchObject({ type: "job.completed", data: { id, result } });
  });

  test("for a retry, which sends the same event and follows the stored attempt", async () => {
    const { id, webhook, finished_at } = shown.jobs.retrying;
    expect(await verifiedEvent(id)).toEqual({ ...JSON.parse(shown.retriedEvent), created_at: finished_at });
    const { attempts } = await until(async () => {
      const delivery = (await client.get(id)).webhook;
      return delivery.status === "delivered" && delivery;
    });
    expect(attempts).toMatchObject([...webhook.attempts, { status_code: 200 }]);
    expect(receiver.callsFor(shown.jobs.delivered.id)).toEqual([]);
  });

  test("for a waiting job and an open batch, once they end", async () => {
    expect(await verifiedEvent(shown.waiting[0].id)).toMatchObject({ type: "job.completed" });
    expect(await verifiedEvent(shown.openBatchId)).toMatchObject({ type: "batch.completed" });
  });
});

describe("hosted batches", () => {
  test("a finished one reads as it did, with both its files", async () => {
    const { batch, output, errors } = shown.finishedBatch;
    expect(await batches.client.batches.retrieve(batch.id)).toMatchObject(batch);
    expect(await batches.download(batch.output_file_id)).toEqual(output);
    expect(await batches.download(batch.error_file_id)).toEqual(errors);
  });

  test("a half-done one keeps the rows on disk and in Redis, and runs only the rest", async () => {
    const id = shown.openBatchId;
    const linesOf = (name) =>
      snapshot
        .readFixture(name)
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line));
    const onDisk = linesOf(`data/batches/batches/${id}/progress.jsonl`).flatMap(({ result }) => result ?? []);
    const { value } = linesOf("redis.jsonl").find(({ key }) => key.endsWith(`batch-results:${id}`));
    const inRedis = Object.values(value).map((text) => JSON.parse(text));
    expect(Math.min(onDisk.length, inRedis.length)).toBeGreaterThan(0);

    const batch = await batches.ended(id);
    const total = scenario.HOSTED_ROWS;
    expect(batch).toMatchObject({
      status: "completed",
      request_counts: { total, completed: total, failed: 0 },
      usage: { output_tokens: total * scenario.ROW_TOKENS },
    });
    const output = await batches.download(batch.output_file_id);
    expect(output.map((row) => row.custom_id)).toEqual(Array.from({ length: total }, (_, at) => `row-${at}`));
    expect(output).toEqual(expect.arrayContaining([...onDisk, ...inRedis]));
  });
});
