// Today's service starts on the Redis and data folder of each release, as if that was killed an hour ago.
// What was stored must come back exactly. Newly generated text is not compared, as kernels may round differently.
import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parseJsonl } from "../batch/command.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_SECRET } from "../support/receiver.js";
import { readShown, restoreRun, restoreService } from "./restore.js";
import * as scenario from "./scenario.js";
import { readFixture } from "./snapshot.js";

const { SERVER_RUNS, TABLE_ROWS } = scenario;
const jobIdOf = (responseId) => responseId.replace("resp_", "job_");

describe.each(scenario.RELEASES)("release $number", (release) => {
  const shown = readShown(release);
  let service, client, batches, receiver;

  beforeAll(async () => {
    receiver = await startReceiver();
    service = await restoreService(release, shown, receiver);
    ({ client, batches } = service);
  });
  afterAll(() => Promise.all([service?.stop(), receiver.close()]));

  async function verifiedEvent(id) {
    const [{ body, headers }] = await receiver.heard(id);
    return new Webhook(WEBHOOK_SECRET).verify(body, headers);
  }

  describe("finished jobs", () => {
    // The one whose webhook is tried again changes, and has its test below.
    const settled = Object.keys(shown.jobs).filter((name) => name !== "retrying");
    test.each(settled)("the %s one reads as it did", async (name) => {
      const job = shown.jobs[name];
      expect(await client.get(job.id)).toMatchObject(job);
    });

    test("the owner's list has every job, newest first", () => {
      const jobs = [...Object.values(shown.jobs), shown.inOutbox, { id: shown.runningId }, ...shown.waiting];
      const { chain = [], background = [] } = shown.responses ?? {};
      const responses = [chain, background]
        .flat()
        .map(({ id }) => id)
        .concat(shown.waitingResponseId ?? []);
      const oldestFirst = [...jobs.map(({ id }) => id), ...responses.map(jobIdOf)].sort();
      expect(service.atStart.jobIds).toEqual(oldestFirst.reverse());
    });

    test("a filter finds them by status", async () => {
      const listed = async () => (await service.call("GET", "/v1/jobs?status=failed")).body.data;
      await until(async () => (await listed()).length > 0);
      expect(await listed()).toMatchObject([shown.jobs.failed]);
    });

    test("a stream can still be replayed", async () => {
      const { id, result } = shown.jobs.streamed;
      let text = "";
      for await (const { chunk } of client.events(id)) text += chunk?.choices[0]?.text ?? "";
      expect(text).toBe(result.choices[0].text);
    });

    test("an idempotency key still finds its job", async () => {
      const again = await client.submit(scenario.IDEMPOTENT_JOB, {
        idempotencyKey: scenario.IDEMPOTENCY_KEY,
      });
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
      const { id, webhook } = shown.jobs.retrying;
      expect(await verifiedEvent(id)).toEqual(JSON.parse(shown.retriedEvent));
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
      const linesOf = (name) => parseJsonl(readFixture(release, name));
      const onDisk = linesOf(`data/batches/batches/${id}/progress.jsonl`).flatMap(
        ({ result }) => result ?? [],
      );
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
      expect(output.map((row) => row.custom_id)).toEqual(
        Array.from({ length: total }, (_, at) => `row-${at}`),
      );
      expect(output).toEqual(expect.arrayContaining([...onDisk, ...inRedis]));
    });
  });

  if (release.number < 2) return;

  describe("stored responses", () => {
    const { chain, thirdTurnTokens, background } = shown.responses;
    const read = async (id) => (await service.call("GET", `/v1/responses/${id}`)).body;

    test("read as they did", async () => {
      for (const response of [...chain, background]) expect(await read(response.id)).toMatchObject(response);
    });

    test("a conversation goes on with all its turns, and the new turn can be gone on from", async () => {
      const third = await batches.client.responses.create(scenario.thirdTurn(chain));
      expect(third.usage.input_tokens).toBe(thirdTurnTokens);
      const fourth = await batches.client.responses.create(scenario.turn("More.", third));
      expect(fourth.usage.input_tokens).toBeGreaterThan(thirdTurnTokens);
    });

    test("a background one streams its events again", async () => {
      const events = [];
      for await (const event of await batches.client.responses.retrieve(background.id, { stream: true }))
        events.push(event);
      expect(events.map(({ sequence_number }) => sequence_number)).toEqual([...events.keys()]);
      expect(events.map(({ delta = "" }) => delta).join("")).toBe(background.output[0].content[0].text);
      expect(events.at(-1).response).toMatchObject({ id: background.id, output: background.output });
    });

    test("a background one that was waiting runs, with all of its conversation", async () => {
      await client.wait(jobIdOf(shown.waitingResponseId));
      expect(await read(shown.waitingResponseId)).toMatchObject({
        previous_response_id: chain.at(-1).id,
        usage: { input_tokens: thirdTurnTokens },
      });
    });
  });

  test("a hosted batch whose upload was read as Windows-1252 goes on, and keeps its notice", async () => {
    const batch = await batches.ended(shown.windows1252Batch.id);
    expect(batch).toMatchObject({ ...shown.windows1252Batch, status: "completed" });
    expect(await batches.download(batch.output_file_id)).toMatchObject([{ custom_id: "café" }]);
  });

  test("usage reads as it did, and new work adds to it", async () => {
    expect(service.atStart.usage).toMatchObject(shown.usage);
    await client.wait(shown.runningId);
    const outputOf = (days) => days.reduce((sum, day) => sum + day.output_tokens, 0);
    const added = outputOf((await service.call("GET", "/v1/usage")).body.data) - outputOf(shown.usage);
    expect(added).toBeGreaterThanOrEqual(scenario.RUNNING_JOB_TOKENS);
  });

  describe("plateau batch --server", () => {
    const flags = () => ["--server", service.url, "--api-key", scenario.API_KEY];

    test("a finished run has nothing left to do, and keeps its output", async () => {
      const { space, resume } = restoreRun(release, SERVER_RUNS.finished);
      expect(await resume(flags())).toContain(`${TABLE_ROWS} of ${TABLE_ROWS} rows are saved already.`);
      const { output } = SERVER_RUNS.finished;
      expect(space.read(output)).toBe(readFixture(release, output));
    });

    test("a killed run keeps its saved rows, and collects the rest from the batch that it left", async () => {
      const { output, savedRows } = SERVER_RUNS.killed;
      const { space, resume } = restoreRun(release, SERVER_RUNS.killed);
      expect((await resume(flags())).match(/batch_\w+/g)).toEqual([shown.serverRunBatchId]);
      const results = space.results(output);
      expect(results.slice(0, savedRows)).toEqual(parseJsonl(readFixture(release, output)));
      expect(results.map(({ response }) => response.status_code)).toEqual(Array(TABLE_ROWS).fill(200));
    });
  });
});
