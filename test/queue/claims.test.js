// The store's own rules, on a real Redis and real BullMQ locks, with the test in the worker's place.
import { setTimeout as sleep } from "node:timers/promises";
import { Worker } from "bullmq";
import { pino } from "pino";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { Producer } from "../../dist/index.js";
import { EMPTY_RECEIPT } from "../../dist/protocol/receipt.js";
import { Claim } from "../../dist/queue/job/claim.js";
import { Sweeper } from "../../dist/queue/job/sweeper.js";
import { key, PREFIX, queueName } from "../../dist/queue/keys.js";
import { Models } from "../../dist/queue/models.js";
import { Queues } from "../../dist/queue/queues.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { until } from "../support/processes.js";
import { startRedis } from "../support/redis.js";

// A colon cannot be in a queue's name.
const MODEL = { name: "owner/model:Q8_0", adapters: [], slots: 1, context: 64, defaultMaxTokens: 8 };
const QUEUE = queueName("jobs", MODEL.name);
const OUTBOX = key("webhook-outbox");
let server;
let redis;
let producer;
let worker;
let queues;
let sweeper;

beforeAll(async () => {
  server = await startRedis();
  redis = await connectRedis(server.url, "patient");
  producer = await Producer.connect({ redis: server.url });
  worker = new Worker(QUEUE, null, { connection: redis, prefix: PREFIX, lockDuration: 600_000 });
  queues = new Queues(redis);
  sweeper = new Sweeper(redis, queues, pino({ level: "error" }));
});
beforeEach(async () => {
  await redis.flushall();
  await new Models(redis).register(MODEL);
});
afterAll(async () => {
  await Promise.all([producer, worker].map((part) => part?.close()));
  redis?.disconnect();
  await server?.stop();
});

/** Nothing here sends webhooks, so they stay in the outbox to be counted. */
function submit(more) {
  const webhook_url = "https://receiver.invalid/hook";
  return producer.submit({ url: "/v1/completions", body: { prompt: "a" }, webhook_url, ...more });
}

const nextEntry = (token) => worker.getNextJob(token, { block: false });

async function take(token) {
  const entry = await nextEntry(token);
  const taken = await Claim.take(redis, entry.id, token);
  return { entry, claim: taken.claim ?? taken };
}

/** What BullMQ does to the entry of a worker that fell silent. */
const stall = ({ entry }) => entry.moveToWait(entry.token);

function outcome(text) {
  const timings = { submittedAt: 0, finishedAt: 1 };
  return {
    status: "completed",
    result: { choices: [{ text }] },
    memory: EMPTY_RECEIPT,
    timings,
    attempts: 1,
  };
}

test("entries come by priority, then in order, and one that is handed back keeps its place", async () => {
  const ids = [];
  for (const priority of [undefined, 10, 1, 5, 1]) ids.push((await submit({ priority })).id);
  await stall(await take("draining"));
  const order = [];
  for (const _ of ids) order.push(ids.indexOf((await nextEntry("token")).id));
  expect(order).toEqual([2, 4, 0, 3, 1]);
});

test.each(["before", "after"])("a stale attempt that ends %s its successor changes nothing", async (when) => {
  const { id } = await submit();
  const stale = await take("first");
  await stall(stale);
  const { claim } = await take("second");
  if (when === "after") await claim.finish(outcome("fresh"));

  await stale.claim.start();
  await stale.claim.append(0, ["{}"]);
  await stale.claim.release("unstarted");
  expect(await stale.claim.finish(outcome("stale"))).toBe(false);
  expect(await claim.finish(outcome("fresh"))).toBe(when === "before");

  const result = { choices: [{ text: "fresh" }] };
  expect(await producer.get(id)).toMatchObject({
    status: "completed",
    attempts: 2,
    started_at: null,
    result,
  });
  expect([await redis.llen(OUTBOX), await redis.exists(key("chunks", id))]).toEqual([1, 0]);
});

test("a worker that lost the lock before it claimed gets no claim", async () => {
  const { id } = await submit();
  await stall({ entry: await nextEntry("late") });
  expect(await Claim.take(redis, id, "late")).toBe("lost");
});

test("writes that are sent again after a reconnect count once", async () => {
  const { id } = await submit();
  const { claim } = await take("token");
  await Claim.take(redis, id, "token");
  for (const position of [0, 0, 1, 1]) await claim.append(position, [String(position)]);
  expect([await claim.finish(outcome("a")), await claim.finish(outcome("a"))]).toEqual([true, false]);
  expect(await redis.lrange(key("chunks", id), 0, -1)).toEqual(["0", "1"]);
  expect([(await producer.get(id)).attempts, await redis.llen(OUTBOX)]).toEqual([1, 1]);
});

test("a cancel that is recorded before the last token wins, and keeps the receipt", async () => {
  const { id } = await submit();
  const { claim } = await take("token");
  const cancelled = producer.cancel(id);
  await until(async () => (await claim.state()) === "stop-requested");
  await claim.finish(outcome("too late"));
  expect(await cancelled).toMatchObject({ status: "cancelled", result: null, memory: EMPTY_RECEIPT });
});

test("a cancel ends a job whose worker is dead or does not answer", async () => {
  const dead = await submit();
  await stall(await take("dead"));
  expect(await producer.cancel(dead.id)).toMatchObject({ status: "cancelled", memory: null });

  const { id } = await submit();
  const { claim } = await take("silent");
  const cancelled = producer.cancel(id);
  await until(async () => (await claim.state()) === "stop-requested");
  // The worker's time to answer runs out.
  await redis.zadd(key("deadlines"), 0, id);
  await sweeper.sweep();
  expect(await cancelled).toMatchObject({ status: "cancelled", memory: null });
  expect(await claim.finish(outcome("too late"))).toBe(false);
});

test("a job whose entry never arrived gets one from the sweeper", async () => {
  const { id } = await submit();
  await queues.get("jobs", MODEL.name).remove(id);
  expect(await nextEntry("token")).toBeUndefined();
  expect((await until(() => sweeper.sweep().then(() => nextEntry("token")))).id).toBe(id);
});

test("one sweep expires any number of jobs, and removes their entries", async () => {
  const jobs = await Promise.all(Array.from({ length: 250 }, () => submit({ timeout_seconds: 0.001 })));
  await submit();
  await sleep(5);
  await sweeper.sweep();
  for (const { id } of jobs) expect((await producer.get(id)).status).toBe("expired");
  expect([await redis.llen(OUTBOX), await queues.get("jobs", MODEL.name).count()]).toEqual([250, 1]);
});

test("every key has the hash tag that a cluster needs", async () => {
  await submit();
  await take("token");
  expect(new Set((await redis.keys("*")).map((name) => name.split(":")[0]))).toEqual(new Set(["{plateau}"]));
});
