// What the status page and /metrics read, for every road that work comes by, while workers stall, drain and die.
// The tests share one fleet, and run in order.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import { faultEnv } from "../support/faults.js";
import { cancelJob, ENDLESS, longFlags, longModel, post, startEndless, tokens } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { callerFor, plateau, startFleet } from "../support/service.js";

const SECRET = "a private sentence";
const URL = "/v1/completions";
const FAULTY_TOKEN = 300;
const NO_FAULT = { logit_bias: { [FAULTY_TOKEN]: -100 } };
const AS_DEFAULT = { "content-type": "application/json", authorization: "Bearer own" };

let fleet, lab, operator;

beforeAll(async () => {
  fleet = await startFleet({
    model: await longModel(),
    key: "own",
    env: await faultEnv({ failOnToken: FAULTY_TOKEN }),
    apiFlags: ["--api-key", "own", "--api-key", "lab=lab", "--operator-key", "watch"],
    workerFlags: [...longFlags(1), "--queue", "inference", "--drain-timeout", "1h", "--lock-duration", "5s"],
  });
  [lab, operator] = ["lab", "watch"].map((key) => callerFor(fleet.url, key));
});
afterAll(async () => {
  await fleet?.workers[0].kill();
  await fleet?.stop();
});

const get = async (path, caller = fleet) => (await caller.call("GET", path)).body;
const bullmq = () => bullmqAt(fleet.redisUrl);
const failuresOf = async (road, caller) => (await get(`/v1/failures?road=${road}`, caller)).data;
const metric = async (series) =>
  Number((await get("/metrics")).split(`\nplateau_${series} `)[1]?.split("\n")[0]);
const backlog = () => metric('backlog{model="long"}');

/** The first answer of `path` that passes `test`. */
function readingWhere(path, test) {
  const probe = async () => {
    const reading = await get(path);
    return test(reading) && reading;
  };
  return until(probe, `${path} where ${test}`);
}

async function command(...args) {
  const child = plateau(args, { env: { PLATEAU_API_KEY: "own" } });
  await child.exited;
  return child.output();
}

describe("a failure can be opened", () => {
  const TOO_LONG = tokens(70_000, { prompt: SECRET });
  const TOO_LONG_FAILURE = {
    owner: "default",
    model: "long",
    url: URL,
    status: 400,
    code: "context_length_exceeded",
  };

  test("of a job, with its record until that is deleted", async () => {
    const { id, error, finished_at } = await fleet.run(TOO_LONG);
    const expected = { ...TOO_LONG_FAILURE, id, message: error.message, failed_at: finished_at };
    expect(await failuresOf("job")).toMatchObject([expected]);
    expect(await get(`/status/overview?open=default/${id}`)).toMatchObject({
      failures: [{ road: "job", count: 1, latest: [{ ...expected, job: { id, error } }] }],
      opened: [{ id }],
    });
    expect((await get(`/status/overview?open=default/${id},lab/${id}`, lab)).opened).toEqual([]);
    await fleet.call("DELETE", `/v1/jobs/${id}`);
    expect((await get("/status/overview")).failures[0].latest).toMatchObject([{ id, job: null }]);
  });

  test.each([false, true])("of a direct call, with stream: %s", async (stream) => {
    const { headers, body } = await fleet.call("POST", URL, { ...TOO_LONG, stream });
    const expected = { ...TOO_LONG_FAILURE, id: headers.get("x-request-id"), message: body.error.message };
    expect(await failuresOf("call")).toContainEqual(expect.objectContaining(expected));
  });

  test("of a batch's rows, whether the first pass or a worker refused them", async () => {
    const rows = [
      tokens(1),
      tokens(1, { n: SECRET }),
      ...Array(20).fill(TOO_LONG),
      { prompt: [FAULTY_TOKEN] },
    ];
    const { id } = await fleet.submitBatch(rows);
    await fleet.finishedBatch(id);
    const { batches, failures } = await get("/status/overview");
    const counts = failures.filter(({ road }) => road === "row").map(({ code, count }) => [code, count]);
    expect(Object.fromEntries(counts)).toEqual({
      context_length_exceeded: 20,
      invalid_value: 1,
      engine_error: 1,
    });
    const described = batches[0].failures;
    expect(described.length).toBeLessThanOrEqual(12);
    expect(described[0]).toMatchObject({
      id,
      line: 2,
      custom_id: "1",
      message: expect.stringMatching(/^n must/),
    });
    expect(described[1]).toMatchObject({ ...TOO_LONG_FAILURE, custom_id: String(described[1].line - 1) });
    expect(described.at(-1)).toMatchObject({ line: 23, status: 500 });
    expect(await failuresOf("row")).toHaveLength(described.length);
  });

  test("of a whole batch", async () => {
    const { id } = await fleet.submitBatch([]);
    const { data } = await readingWhere("/v1/failures?road=batch", ({ data }) => data.length > 0);
    expect(data).toMatchObject([{ id, code: "empty_file", message: "The file has no rows." }]);
  });

  test("of an application's queue, once for all its attempts, even if BullMQ keeps nothing", async () => {
    const queue = bullmq().queue("inference");
    await queue.add("n", tokens(1, { n: SECRET }), { jobId: "wrong", removeOnFail: true });
    await queue.add("n", { prompt: [FAULTY_TOKEN] }, { jobId: "retried", attempts: 3 });
    await until(async () => (await queue.getFailedCount()) === 1);
    const { failures } = await readingWhere("/status/overview", ({ failures }) =>
      failures.some(({ road, code }) => road === "queue" && code === "engine_error"),
    );
    const ofQueue = failures
      .filter(({ road }) => road === "queue")
      .sort((a, b) => a.code.localeCompare(b.code));
    expect(ofQueue).toMatchObject([
      {
        count: 1,
        latest: [{ id: "retried", queue: "bull:inference", model: "long", url: URL, status: 500 }],
      },
      {
        count: 1,
        latest: [{ id: "wrong", code: "invalid_value", message: expect.stringMatching(/^n must/) }],
      },
    ]);
  });

  test("by its owner and an operator alone, and it holds none of the request's text", async () => {
    const own = await get("/v1/failures");
    expect(new Set(own.data.map(({ road }) => road)).size).toBe(5);
    expect(JSON.stringify(own)).not.toContain(SECRET);
    expect((await get("/v1/failures", lab)).data).toEqual([]);
    expect((await get("/status/overview", lab)).failures).toEqual([]);

    const { id } = await lab.run(TOO_LONG);
    expect(await get("/v1/failures")).toEqual(own);
    expect((await get("/v1/failures", operator)).data).toHaveLength(own.data.length + 1);
    expect((await failuresOf("job", operator)).find((each) => each.id === id).owner).toBe("lab");
  });
});

test("an application's jobs count in the default owner's usage", async () => {
  const totalOf = async (count) => (await get("/v1/usage")).data.reduce((sum, day) => sum + day[count], 0);
  const before = [await totalOf("requests"), await totalOf("output_tokens")];
  const queue = bullmq().queue("inference");
  await queue.addBulk([3, 4, 5].map((count) => ({ name: "n", data: tokens(count) })));
  await until(async () => (await queue.getCompletedCount()) === 3);
  expect([await totalOf("requests"), await totalOf("output_tokens")]).toEqual([
    before[0] + 3,
    before[1] + 12,
  ]);
});

test("the longest wait has the calls and an application's jobs that wait inside a worker", async () => {
  const running = await startEndless(fleet, NO_FAULT);
  await readingWhere(
    "/status/fleet",
    (now) => now.longestWaitSeconds === 0 && now.models[0].jobsRunning === 1,
  );
  const call = fleet.call("POST", URL, tokens(1));
  const queue = bullmq().queue("inference");
  await queue.add("n", tokens(1));

  const inside = { counts: { waiting: 0, prioritized: 0 }, waitingInWorkers: 1 };
  const reading = await readingWhere("/status/fleet", ({ queues, applicationQueues }) =>
    [queues[0], applicationQueues[0]].every((each) => each.waitingInWorkers === 1 && each.oldestSeconds > 1),
  );
  expect(reading).toMatchObject({
    models: [{ jobs: 2, jobsRunning: 1, backlog: 3 }],
    applicationQueues: [inside],
  });
  expect(reading.queues[0]).toMatchObject({ kind: "jobs", ...inside });
  expect(reading.longestWaitSeconds).toBeGreaterThan(1);
  expect((await get("/status/overview")).unfinished).toMatchObject([
    { id: running.id, road: "job" },
    { road: "call", status: "queued" },
  ]);
  expect((await get("/status/overview", lab)).unfinished).toEqual([]);

  await cancelJob(fleet, running.id);
  expect((await call).status).toBe(200);
  await readingWhere("/status/fleet", (now) => now.longestWaitSeconds === 0 && now.models[0].backlog === 0);
});

describe("when the only worker is killed", () => {
  let batch;

  test("the next reading has it dead, its model unserved, and no end for its batch", async () => {
    const [worker] = fleet.workers;
    batch = await fleet.submitBatch(Array(2000).fill(tokens(300, NO_FAULT)));
    await readingWhere(`/v1/batches/${batch.id}`, ({ estimated_end_at }) => estimated_end_at !== null);
    await worker.kill();
    expect(await get("/status/fleet")).toMatchObject({
      workers: [],
      deadWorkers: [{ model: "long", pid: worker.pid, replaced: false }],
      models: [{ name: "long", workers: 0 }],
      applicationQueues: [{ name: "inference", models: ["long"], workers: 0 }],
    });
    expect(await get(`/v1/batches/${batch.id}`)).toMatchObject({
      status: "in_progress",
      estimated_end_at: null,
    });
    expect(await command("batches", "list", "--server", fleet.url)).toMatch(
      new RegExp(`${batch.id}.* unknown`),
    );
  });

  test("the rows that a cancel leaves unrun are failed only in OpenAI's count", async () => {
    const failures = await get("/v1/failures");
    await fleet.call("POST", `/v1/batches/${batch.id}/cancel`);
    const ended = await readingWhere(`/v1/batches/${batch.id}`, ({ status }) => status === "cancelled");
    const { completed, failed } = ended.request_counts;
    expect([failed, ended.cancelled_rows]).toEqual([2000 - completed, 2000 - completed]);
    expect(await get("/v1/failures")).toEqual(failures);
    const line = new RegExp(`${batch.id}.* ${completed} of 2000 +0 `);
    expect(await command("batches", "list", "--server", fleet.url)).toMatch(line);
  });

  test("the backlog has an application's jobs that are ready, and none that are delayed or paused", async () => {
    const queue = bullmq().queue("inference");
    const before = await backlog();
    await queue.add("tomorrow", tokens(1), { delay: 86_400_000 });
    expect([await backlog(), (await get("/status/fleet")).longestWaitSeconds]).toEqual([before, 0]);
    await queue.add("now", tokens(1));
    await queue.add("soon", tokens(1), { delay: 50 });
    await until(async () => (await backlog()) === before + 2);
    expect(await metric('application_queue_backlog{prefix="bull",queue="inference"}')).toBe(3);
    await queue.pause();
    expect(await backlog()).toBe(before);
    await queue.resume();
  });

  test("it is still listed when its entry has lapsed, as replaced once another starts", async () => {
    const { pid } = fleet.workers[0];
    await readingWhere("/v1/workers", ({ data }) => data.length === 0);
    await fleet.workers[0].restart();
    const reading = await readingWhere("/status/fleet", ({ models }) => models[0].backlog === 0);
    expect(reading).toMatchObject({ deadWorkers: [{ pid, replaced: true }], models: [{ workers: 1 }] });
  });
});

test("a draining worker takes no work, and the stream that its death cuts is a failure", async () => {
  const [worker] = fleet.workers;
  const stream = await post(fleet, URL, { ...ENDLESS, ...NO_FAULT, stream: true }, { headers: AS_DEFAULT });
  const text = stream.text();
  void worker.kill("SIGTERM");
  const draining = await readingWhere("/status/fleet", ({ workers }) => workers[0].draining);
  expect(draining.models).toMatchObject([{ workers: 0, draining: 1 }]);

  await worker.kill();
  const orphaned = await get("/status/fleet");
  expect(orphaned.models).toMatchObject([{ jobs: 1, jobsRunning: 0 }]);
  expect(orphaned.longestWaitSeconds).toBeGreaterThan(0);

  await worker.restart();
  expect(await text).toContain("stream_interrupted");
  const expected = { id: stream.headers.get("x-request-id"), code: "stream_interrupted", model: "long" };
  expect(await failuresOf("call")).toContainEqual(expect.objectContaining(expected));
});

test("a worker that leaves is not dead, and its queue stays until it is retired", async () => {
  const [worker] = fleet.workers;
  const retire = () => command("retire", "--redis", fleet.redisUrl, "--application-queue", "bull:inference");
  expect(await retire()).toContain("is still served");
  expect(await worker.kill("SIGTERM")).toBe(0);
  await readingWhere("/v1/workers", ({ data }) => data.length === 0);
  const { deadWorkers, applicationQueues } = await get("/status/fleet");
  expect(deadWorkers.map(({ pid }) => pid)).not.toContain(worker.pid);
  expect(applicationQueues).toHaveLength(1);

  expect(await retire()).toContain("Retired bull:inference");
  expect((await get("/status/fleet")).applicationQueues).toEqual([]);
  expect(await bullmq().queue("inference").getDelayedCount()).toBe(1);
});
