// --queue, as an application with a stock BullMQ client sees it. Each test has a queue of its own, and none reads a clock.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { createBullBoard } from "@bull-board/api";
import { BullMQAdapter } from "@bull-board/api/bullMQAdapter";
import { FastifyAdapter } from "@bull-board/fastify";
import { fastify } from "fastify";
import { pino } from "pino";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { Consumer } from "../../dist/queue/consumer/consumer.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { exampleOf } from "../manual/pages.js";
import { bullmqAt, queueNames } from "../support/bullmq.js";
import { longFlags, longModel, startEndless, tokens } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { plateau, startFleet, startService } from "../support/service.js";

const HOUR_MS = 3_600_000;
const names = queueNames(32);
const CHAT = { messages: [{ role: "user", content: "Hi" }], max_tokens: 4, ignore_eos: true };
let fleet, bullmq, queue, events;

beforeAll(async () => {
  const workerFlags = [...longFlags(1), ...names.flags, "--max-request-bytes", "1MiB"];
  fleet = await startFleet({ model: await longModel(), workerFlags });
  bullmq = bullmqAt(fleet.redisUrl);
});
afterAll(() => fleet?.stop());
beforeEach(async () => {
  queue = bullmq.queue(names.take());
  events = bullmq.events(queue.name);
  await Promise.all([queue.waitUntilReady(), events.waitUntilReady()]);
});

const replyTo = (job) => job.waitUntilFinished(events, 60_000);
const run = async (data, options) => replyTo(await queue.add("any name", data, options));
const tokensIn = (reply) => reply.usage.completion_tokens;

test.each(["README.md", "docs/bullmq.md"])(
  "the example in %s keeps a bounded number of jobs",
  async (page) => {
    const example = exampleOf(page, "js", "new Queue(");
    const earlier =
      'await queue.addBulk(Array(1050).fill({ name: "earlier", data: { prompt: "a", max_tokens: 1 } }));';
    const script = example
      .replace(/connection = \{.*\}/, `connection = ${JSON.stringify({ path: fleet.redisUrl })}`)
      .replaceAll('"inference"', JSON.stringify(queue.name))
      .replace("const job =", `${earlier} const job =`);
    await promisify(execFile)(process.execPath, ["--input-type=module", "--eval", script]);
    expect(await queue.getCompletedCount()).toBe(1000);
  },
  300_000,
);

describe("a job's data", () => {
  test("with messages is a chat, and the return value is the reply with its receipt", async () => {
    const reply = await run({ ...CHAT, temperature: 0 });
    const direct = (await fleet.call("POST", "/v1/chat/completions", { ...CHAT, temperature: 0 })).body;
    expect(reply).toEqual({ ...direct, id: reply.id, created: reply.created });
    expect(reply).toMatchObject({ object: "chat.completion", memory: { retained_bytes: 0 } });
    expect(reply.memory.kv_tokens_peak).toBeGreaterThan(0);
  });

  test.each([
    ["with a prompt", tokens(3)],
    ["with a url and a body", { url: "/v1/completions", body: tokens(3) }],
    ["that asks for a stream", tokens(3, { stream: true })],
  ])("%s gets a whole completion, and no record in Plateau's own keys", async (_name, data) => {
    const job = await queue.add("mine", data, { jobId: "order-17" });
    expect(await replyTo(job)).toMatchObject({ object: "text_completion", usage: { completion_tokens: 3 } });
    expect((await fleet.call("GET", "/v1/jobs")).body.data).toEqual([]);
  });

  test.each([
    ["a value out of range", { ...CHAT, temperature: 9 }, /^temperature must be/],
    ["a field that is not supported", { ...CHAT, guided_grammar: "a" }, /^guided_grammar is not supported/],
    ["a prompt that only the model can refuse", { prompt: [9999] }, /has the token 9999/],
    ["another model", { ...CHAT, model: "other" }, /"other" is not served/],
    ["no request", { text: "Hi" }, /one of messages, prompt, .*or url and body/],
    ["no object", "Hi", /must be a JSON object/],
    ["an unknown url", { url: "/v1/images", body: {} }, /^url must be/],
    ["a field of the job API", { url: "/v1/completions", body: tokens(1), webhook_url: "x" }, /^webhook_url/],
    ["too many bytes", { prompt: "a".repeat(2 ** 20) }, /--max-request-bytes/],
  ])("with %s fails once, with the cause, and stays in the failed set", async (_name, data, cause) => {
    const job = await queue.add("bad", data, { attempts: 3 });
    await expect(replyTo(job)).rejects.toThrow(cause);
    expect(await queue.getFailed()).toMatchObject([
      { id: job.id, data, attemptsMade: 1, failedReason: expect.stringMatching(cause) },
    ]);
  });

  test("that is not JSON fails too", async () => {
    await queue.pause();
    const job = await queue.add("bad", CHAT);
    await fleet.redis.client.hset(queue.toKey(job.id), "data", '{"temperature": NaN}');
    await queue.resume();
    await expect(replyTo(job)).rejects.toThrow(/must be a JSON object/);
  });
});

describe("a flow", () => {
  const child = (data, opts) => ({ name: "child", queueName: queue.name, data, opts });

  test("of three children gives its parent three replies", async () => {
    bullmq.worker("report", async (job) => Object.values(await job.getChildrenValues()));
    const children = [1, 2, 3].map((count) => child(tokens(count), { removeOnComplete: count === 2 }));
    const { job } = await bullmq.flows().add({ name: "parent", queueName: "report", children });
    const replies = await job.waitUntilFinished(bullmq.events("report"), 60_000);
    expect(replies.map(tokensIn).sort()).toEqual([1, 2, 3]);
  });

  test("whose parent is a request too runs it last, or fails it with its child", async () => {
    const add = (children) => bullmq.flows().add({ ...child(tokens(2)), children });
    expect(tokensIn(await replyTo((await add([child(tokens(1))])).job))).toBe(2);
    const { job } = await add([child({ prompt: [] }, { failParentOnFailure: true })]);
    await expect(replyTo(job)).rejects.toThrow(/^child .* failed$/);
  });
});

describe("BullMQ's options", () => {
  /** The ids of the jobs that complete from now on. */
  function watchCompletions() {
    const order = [];
    events.on("completed", ({ jobId }) => order.push(jobId));
    return order;
  }
  const addWith = (priorities) =>
    queue.addBulk(
      priorities.map((priority) => ({
        name: "n",
        data: tokens(20),
        opts: { priority, jobId: `p${priority}` },
      })),
    );

  test("priorities order the queue, and a job with none goes first", async () => {
    await queue.pause();
    const jobs = await addWith([2_000_000, 7, 0, 300, 1, 20]);
    const order = watchCompletions();
    await queue.resume();
    await until(() => order.length === jobs.length);
    expect(order).toEqual(["p0", "p1", "p7", "p20", "p300", "p2000000"]);
  });

  test("priorities also order the jobs that the worker has taken ahead", async () => {
    const { id } = await startEndless(fleet);
    const workerHas = (running, waiting) =>
      until(async () => {
        const [{ jobs_running, jobs_waiting }] = (await fleet.call("GET", "/v1/workers")).body.data;
        return jobs_running === running && jobs_waiting === waiting;
      });
    await workerHas(1, 0);
    await addWith([500]);
    await workerHas(1, 1);
    await addWith([40]);
    await workerHas(1, 2);
    const order = watchCompletions();
    await fleet.call("DELETE", `/v1/jobs/${id}`);
    await until(() => order.length === 2);
    expect(order).toEqual(["p40", "p500"]);
  });

  test("a delayed job waits while later ones run, and starts once it is due", async () => {
    const job = await queue.add("later", tokens(1), { delay: HOUR_MS });
    await run(tokens(1));
    expect(await job.getState()).toBe("delayed");
    await job.changeDelay(50);
    expect(tokensIn(await replyTo(job))).toBe(1);
  });

  test("finished jobs are kept, unless removeOnComplete or removeOnFail says otherwise", async () => {
    for (let count = 0; count < 3; count++) await run(tokens(1));
    expect(await queue.getCompletedCount()).toBe(3);
    await run(tokens(1), { removeOnComplete: 2 });
    expect(await queue.getCompletedCount()).toBe(2);
    await queue.add("gone", tokens(1), { removeOnComplete: true });
    await queue.add("gone", {}, { removeOnFail: true });
    await until(async () => (await queue.getJobCountByTypes("waiting", "active")) === 0);
    expect(await queue.getJobCounts("completed", "failed")).toEqual({ completed: 2, failed: 0 });
  });

  test("a job scheduler makes each of its jobs", async () => {
    await queue.upsertJobScheduler("often", { every: 200, limit: 3 }, { data: tokens(2) });
    await until(async () => (await queue.getCompletedCount()) === 3);
    expect((await queue.getCompleted()).map((job) => tokensIn(job.returnvalue))).toEqual([2, 2, 2]);
  });

  test("a worker waits for a run that is due in under a second, and not for a whole one", async () => {
    const monitor = await fleet.redis.client.monitor();
    onTestFinished(() => monitor.disconnect());
    const waits = [];
    monitor.on("monitor", (_time, [command, key, seconds]) => {
      if (command === "bzpopmin" && key === queue.toKey("marker")) waits.push(Number(seconds));
    });
    await queue.upsertJobScheduler("often", { every: 300 }, { data: tokens(1) });
    await until(() => waits.some((seconds) => seconds < 1));
    await queue.removeJobScheduler("often");
  });

  test("a global rate limit holds until its window ends, and the worker serves others meanwhile", async () => {
    await queue.setGlobalRateLimit(1, HOUR_MS);
    const [first, second] = await addWith([1, 2]);
    await replyTo(first);
    expect((await fleet.call("POST", "/v1/completions", tokens(1))).status).toBe(200);
    expect(await second.getState()).toBe("prioritized");
    await queue.removeRateLimitKey();
    expect(tokensIn(await replyTo(second))).toBe(20);
  });

  test("a global concurrency of 1 runs one job after another", async () => {
    const history = [];
    for (const event of ["active", "completed"])
      events.on(event, ({ jobId }) => history.push(`${jobId} ${event}`));
    await queue.setGlobalConcurrency(1);
    await addWith([1, 2, 3]);
    await until(() => history.length === 6);
    expect(history).toEqual(["p1", "p2", "p3"].flatMap((id) => [`${id} active`, `${id} completed`]));
  });

  test("a job that ends under a global concurrency wakes the workers that wait for its place", async () => {
    const limited = bullmq.queue("limited");
    await limited.setGlobalConcurrency(1);
    await limited.add("n", {});
    const redis = await connectRedis(fleet.redisUrl, "patient");
    const marker = limited.toKey("marker");
    let isTaken = false;
    // This consumer takes one job and then waits for no other, so the wake-up is left for the test to find.
    const consumer = new Consumer(
      { redis, log: pino({ level: "silent" }), lockMs: HOUR_MS, canWork: () => true },
      {
        queue: { prefix: "bull", name: limited.name },
        roomBeside: () => (isTaken ? undefined : new Map()),
        async process(held) {
          isTaken = true;
          await redis.del(marker);
          await held.complete();
        },
      },
    );
    onTestFinished(() => consumer.drain(AbortSignal.abort()).finally(() => redis.disconnect()));
    await until(() => limited.getCompletedCount());
    await until(() => redis.exists(marker), "the key that idle workers block on");
  });
});

test("Bull Board shows completed and failed jobs with their data", async () => {
  const reply = await run(CHAT);
  await expect(run({ ...CHAT, n: 0 })).rejects.toThrow();
  const serverAdapter = new FastifyAdapter();
  createBullBoard({ queues: [new BullMQAdapter(queue)], serverAdapter });
  const board = fastify().register(serverAdapter.registerPlugin());
  onTestFinished(() => board.close());
  const shown = async (status) =>
    (await board.inject(`/api/queues?activeQueue=${queue.name}&status=${status}`)).json().queues[0].jobs;

  expect(await shown("completed")).toMatchObject([{ name: "any name", data: CHAT, returnValue: reply }]);
  expect(await shown("failed")).toMatchObject([
    {
      data: { ...CHAT, n: 0 },
      failedReason: expect.stringMatching(/^n must be/),
      stacktrace: [expect.stringMatching(/^400 invalid_value: n must be/)],
    },
  ]);
});

test("plateau serve takes several queues, under the prefix that it is given", async () => {
  const service = await startService({
    flags: ["--queue", "a", "--queue", "b", "--queue-prefix", "{shop}", "--context", 512],
  });
  onTestFinished(() => service.stop());
  const shop = bullmqAt(service.redisUrl, "{shop}");
  const elsewhere = await bullmqAt(service.redisUrl).queue("a").add("n", tokens(1));
  for (const name of ["a", "b"]) {
    const job = await shop.queue(name).add("n", tokens(2));
    expect(tokensIn(await job.waitUntilFinished(shop.events(name), 60_000))).toBe(2);
  }
  expect(await elsewhere.getState()).toBe("waiting");
});

test.each([
  [["--queue", "a:b"], /no colon/],
  [["--queue", "jobs.long", "--queue-prefix", "{plateau}"], /Plateau's own/],
])("%s is refused at the start", async (flags, cause) => {
  const worker = plateau(["worker", "--redis", fleet.redisUrl, ...flags]);
  expect(await worker.exited).toBe(1);
  expect(worker.output()).toMatch(cause);
});
