import { readFileSync } from "node:fs";
import { Compile } from "typebox/compile";
import { afterAll, beforeAll, expect, test } from "vitest";
import { WorkerInfo } from "../../dist/protocol/fleet.js";
import { Job } from "../../dist/queue/job/object.js";
import { DEVICE_NAME } from "../support/device.js";
import {
  cancelJob,
  ENDLESS,
  idleWorker,
  jobKeys,
  longFlags,
  longModel,
  readJob,
  startEndless,
  tokens,
  workerWhere,
} from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const URL = "/v1/completions";
let fleet;

beforeAll(async () => {
  fleet = await startFleet({ model: await longModel(), workerFlags: [...longFlags(1), "--look-ahead", 2] });
});
afterAll(() => fleet?.stop());

test("a job is accepted, runs, and comes back with its result, receipt and metadata", async () => {
  const metadata = { order: "17", note: "<b>naïve</b> 🙂 \u0000", list: [], nested: { big: 2 ** 53 - 1 } };
  const accepted = await fleet.call("POST", "/v1/jobs", { url: URL, body: tokens(12), metadata });
  expect(accepted.status).toBe(202);
  expect(accepted.headers.get("location")).toBe(`/v1/jobs/${accepted.body.id}`);
  expect(accepted.body).toMatchObject({ status: "queued", priority: 5, result: null, memory: null });

  const job = await fleet.finished(accepted.body.id);
  expect([...Compile(Job).Errors(job)]).toEqual([]);
  expect(job).toMatchObject({ status: "completed", attempts: 1, model: "long", error: null });
  expect(job.metadata).toEqual(metadata);
  expect(job.started_at).toBeGreaterThanOrEqual(job.created_at);
  expect(job.finished_at).toBeGreaterThanOrEqual(job.started_at);
  const { completion_tokens, total_tokens } = job.result.usage;
  expect(completion_tokens).toBe(12);
  expect(job.memory).toMatchObject({ kv_tokens_reserved: total_tokens, retained_bytes: 0 });
});

test("a chat job answers as the assistant", async () => {
  const job = await fleet.run({ messages: [{ role: "user", content: "Hi" }], max_completion_tokens: 3 });
  expect(job.result).toMatchObject({
    object: "chat.completion",
    choices: [{ message: { role: "assistant" } }],
  });
});

test("a prompt leaves Redis when its job ends, and everything else when the job is deleted", async () => {
  const { client } = fleet.redis;
  const { id } = await fleet.run(tokens(4, { prompt: "my private words", stream: true }));
  expect(JSON.stringify(await client.hgetall(`{plateau}:job:${id}`))).not.toContain("private");
  expect((await jobKeys(client)).join()).toContain(id);

  expect((await fleet.call("DELETE", `/v1/jobs/${id}`)).body).toEqual({ id, object: "job", deleted: true });
  expect((await jobKeys(client)).join()).not.toContain(id);
  expect((await readJob(fleet, id)).error.code).toBe("job_not_found");
});

test("a wait that runs out gives the job as it stands", async () => {
  const { id } = await startEndless(fleet);
  const { body } = await fleet.call("GET", `/v1/jobs/${id}?wait=0.2`);
  expect(body).toMatchObject({ status: "in_progress", finished_at: null });
  await cancelJob(fleet, id);
});

test("a job is cancelled when running, when held by the worker and when still in Redis", async () => {
  const running = await startEndless(fleet);
  const waiting = [];
  for (let count = 0; count < 3; count++) waiting.push(await fleet.submit(ENDLESS));
  await workerWhere(fleet, (worker) => worker.jobs_waiting === 2);
  expect((await readJob(fleet, waiting[2].id)).attempts).toBe(0);

  for (const { id } of waiting.toReversed()) {
    const memory = { kv_tokens_peak: 0, retained_bytes: 0 };
    expect(await cancelJob(fleet, id)).toMatchObject({ status: "cancelled", started_at: null, memory });
  }
  const cancelled = await cancelJob(fleet, running.id);
  expect(cancelled).toMatchObject({ status: "cancelled", result: null, memory: { retained_bytes: 0 } });
  expect(cancelled.memory.kv_tokens_peak).toBeGreaterThan(0);
  await idleWorker(fleet);
});

test("a cancel at any moment leaves one final state, which never changes", async () => {
  const ended = [];
  for (let length = 1; length <= 40; length++) {
    const { id } = await fleet.submit(tokens(length));
    ended.push(await cancelJob(fleet, id));
  }
  ended.push(await fleet.run(tokens(1)));
  for (const job of ended) {
    expect(job.status).toBe(job.result ? "completed" : "cancelled");
    expect(job.memory.retained_bytes).toBe(0);
    expect(await cancelJob(fleet, job.id)).toEqual(job);
  }
  await idleWorker(fleet);
});

test("deleting a running job stops it", async () => {
  const { id } = await startEndless(fleet);
  expect((await fleet.call("DELETE", `/v1/jobs/${id}`)).status).toBe(200);
  expect((await fleet.run(tokens(1))).status).toBe("completed");
  expect((await jobKeys(fleet.redis.client)).join()).not.toContain(id);
});

test("timeout_seconds ends a job as expired, running or queued", async () => {
  const running = await startEndless(fleet);
  const expired = { status: "expired", error: { code: "job_expired" }, memory: { retained_bytes: 0 } };
  expect(await fleet.run(ENDLESS, { timeout_seconds: 0.1 })).toMatchObject(expired);
  // No timeout is both short and sure to find the job running, so its deadline is brought forward.
  await fleet.redis.client.zadd("{plateau}:deadlines", 0, running.id);
  const job = await fleet.finished(running.id);
  expect(job).toMatchObject(expired);
  expect(job.memory.kv_tokens_peak).toBeGreaterThan(0);
});

test("an Idempotency-Key gives one job, however often and in whatever key order it is sent", async () => {
  const send = (job) => fleet.call("POST", "/v1/jobs", job, { "idempotency-key": "order 17" });
  const job = { url: URL, body: tokens(3) };
  const answers = await Promise.all(Array.from({ length: 10 }, () => send(job)));
  const [id, ...others] = new Set(answers.map(({ body }) => body.id));
  expect(others).toEqual([]);
  expect(answers.filter(({ headers }) => !headers.has("idempotent-replayed"))).toHaveLength(1);

  const finished = await fleet.finished(id);
  expect((await send({ body: job.body, url: URL })).body).toEqual(finished);
  const conflict = await send({ ...job, priority: 1 });
  expect([conflict.status, conflict.body.error.code]).toEqual([422, "idempotency_conflict"]);
  await until(async () => !(await jobKeys(fleet.redis.client)).some((key) => key.includes("jobs.long")));

  await fleet.call("DELETE", `/v1/jobs/${id}`);
  expect((await send(job)).body.id).not.toBe(id);
});

test("jobs are listed newest first, in pages", async () => {
  const ids = [];
  for (let count = 0; count < 5; count++) ids.unshift((await fleet.submit(tokens(1))).id);
  const page = async (query) => (await fleet.call("GET", `/v1/jobs?${query}`)).body;
  const first = await page("limit=2");
  expect(first).toMatchObject({ object: "list", first_id: ids[0], last_id: ids[1], has_more: true });
  expect((await page(`limit=3&after=${first.last_id}`)).data.map(({ id }) => id)).toEqual(ids.slice(2));
  expect((await page("limit=100")).has_more).toBe(false);
});

test("the model and the worker are listed, and the API process has no addon", async () => {
  const model = { id: "long", object: "model", max_model_len: 65_536, default_max_tokens: 1024 };
  expect((await fleet.call("GET", "/v1/models")).body.data).toMatchObject([model]);
  expect((await fleet.call("GET", "/v1/models/long")).body).toMatchObject(model);

  const worker = await idleWorker(fleet);
  expect([...Compile(WorkerInfo).Errors(worker)]).toEqual([]);
  expect(worker).toMatchObject({
    state: "ready",
    device: expect.stringMatching(DEVICE_NAME),
    pid: fleet.workers[0].pid,
  });
  const mapped = (pid) => readFileSync(`/proc/${pid}/maps`, "utf8");
  expect(mapped(worker.engine_pid)).toContain("libllama");
  for (const pid of [fleet.api.pid, worker.pid]) expect(mapped(pid)).not.toContain("libllama");
});

test("the probes answer, and /docs describes the routes", async () => {
  for (const path of ["/healthz", "/readyz", "/docs"])
    expect((await fleet.call("GET", path)).status).toBe(200);
  const { paths } = (await fleet.call("GET", "/docs/json")).body;
  expect(Object.keys(paths)).toEqual(
    expect.arrayContaining(["/v1/jobs", "/v1/jobs/{id}/events", "/v1/chat/completions", "/tokenize"]),
  );
  const { schema } = paths["/v1/jobs"].post.requestBody.content["application/json"];
  expect(schema.required).toEqual(["url", "body"]);
});
