// What reaches a worker without passing the API's checks, and what harms its engine.
import { Queue } from "bullmq";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { newId } from "../../dist/queue/ids.js";
import { key, PREFIX } from "../../dist/queue/keys.js";
import { faultEnv } from "../support/faults.js";
import { idleWorker, SMALL_FLAGS, tokens, workerWhere } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const HANG_TOKEN = 300;
let fleet;
let queue;
let enginePid;

beforeAll(async () => {
  fleet = await startFleet({ workerFlags: SMALL_FLAGS });
  enginePid = (await workerWhere(fleet)).engine_pid;
  queue = new Queue("jobs.tiny", { connection: fleet.redis.client, prefix: PREFIX, skipMetasUpdate: true });
});
afterAll(async () => {
  await queue?.close();
  await fleet?.stop();
});

async function fleetWithNoWorker() {
  const own = await startFleet({ workers: 0, workerFlags: SMALL_FLAGS });
  onTestFinished(() => own.stop());
  return own;
}

async function expectSameEngineServes() {
  expect((await fleet.run(tokens(2))).status).toBe("completed");
  expect(await idleWorker(fleet)).toMatchObject({ engine_pid: enginePid, restarts: { crash: 0 } });
}

test("before any worker has been up, a job is told to try again", async () => {
  const { call } = await fleetWithNoWorker();
  const { status, body } = await call("POST", "/v1/jobs", { url: "/v1/completions", body: tokens(1) });
  expect([status, body.error.code]).toEqual([503, "no_model"]);
});

const schema = (text) =>
  `{"prompt":"a","response_format":{"type":"json_schema","json_schema":{"name":"s","schema":${text}}}}`;

test.each([
  ["text that is not JSON", "{", /not JSON/],
  ["null", "null", /must be an object/],
  ["a negative token id", '{"prompt":[-1]}', /prompt/],
  ["a token id that wraps to a good one", '{"prompt":[4294967297]}', /prompt/],
  ["a token id past the vocabulary", '{"prompt":[512]}', /512/],
  ["a fraction of a token", '{"prompt":[1.5]}', /prompt/],
  ["an empty list", '{"prompt":[]}', /prompt/],
  ["an infinite temperature", '{"prompt":"a","temperature":1e999}', /temperature/],
  ["max_tokens past 32 bits", '{"prompt":"a","max_tokens":4294967297}', /max_tokens/],
  ["a million choices", '{"prompt":"a","n":1000000}', /n must be/],
  ["another model", '{"prompt":"a","model":"other"}', /not served/],
  ["a schema 50,000 deep", schema(`${'{"items":'.repeat(50_000)}{}${"}".repeat(50_000)}`), /deeper/],
  ["a schema that is only itself", schema('{"$ref":"#"}'), /schema|\$ref/],
])("a stored body with %s fails once, with its cause", async (_name, body, cause) => {
  await queue.pause();
  const { id } = await fleet.submit(tokens(1));
  await fleet.redis.client.hset(key("job", id), "request", body);
  await queue.resume();
  const job = await fleet.finished(id);
  expect(job).toMatchObject({ status: "failed", attempts: 1, error: { type: "invalid_request_error" } });
  expect(job.error.message).toMatch(cause);
  await expectSameEngineServes();
});

test("an entry whose job is gone is dropped", async () => {
  await queue.add("job", { v: 1 }, { jobId: newId("job"), removeOnComplete: true });
  await until(async () => Object.values(await queue.getJobCounts()).every((count) => count === 0));
  await expectSameEngineServes();
});

test("an entry from a newer release is refused by its version", async () => {
  const entry = await queue.add("job", { v: 2 }, { jobId: newId("job") });
  await until(() => entry.isFailed());
  expect((await queue.getJob(entry.id)).failedReason).toContain("has format version 2");
  await entry.remove();
  await expectSameEngineServes();
});

test("a hung engine cannot keep a job's lock alive for ever, and the caller is told not to retry", async () => {
  const fleet = await fleetWithNoWorker();
  await fleet.addWorker(["--hang-timeout", "1s"], await faultEnv({ hangOnToken: HANG_TOKEN }));
  const { status, headers, body } = await fleet.call("POST", "/v1/completions", { prompt: [HANG_TOKEN] });
  expect([status, body.error.code, headers.get("x-should-retry")]).toEqual([500, "engine_hung", "false"]);
  expect((await fleet.run(tokens(1))).status).toBe("completed");
});
