// Each owner's queues, on a real Redis and the real consumer, with the test in the engine's place.
import { setTimeout as sleep } from "node:timers/promises";
import { pino } from "pino";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { EMPTY_RECEIPT } from "../../dist/protocol/receipt.js";
import { openBroker } from "../../dist/queue/broker.js";
import { Consumer } from "../../dist/queue/consumer/consumer.js";
import { NO_CUTOFFS } from "../../dist/queue/consumer/entry-source.js";
import { OwnersSource } from "../../dist/queue/consumer/owners-source.js";
import { readDepth } from "../../dist/queue/depth.js";
import { Directory } from "../../dist/queue/directory.js";
import { Claim } from "../../dist/queue/job/claim.js";
import { submitJob } from "../../dist/queue/job/intake.js";
import { Jobs } from "../../dist/queue/job/jobs.js";
import { parseSubmission } from "../../dist/queue/job/submission.js";
import { Sweeper } from "../../dist/queue/job/sweeper.js";
import { internalQueue, key } from "../../dist/queue/keys.js";
import { DEFAULT_POLICY } from "../../dist/queue/policy.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { SMALL_FLAGS, tokens, workerWhere } from "../support/jobs.js";
import { MODEL } from "../support/many-jobs.js";
import { until } from "../support/processes.js";
import { commandsDuring, startRedis } from "../support/redis.js";
import { startFleet } from "../support/service.js";

const QUEUE = internalQueue("jobs", MODEL.name);
const OUTCOME = { status: "completed", result: {}, memory: EMPTY_RECEIPT, timings: {}, attempts: 1 };
const log = pino({ level: "error" });
const ownersOf = (count) => Array.from({ length: count }, (_, index) => `owner-${index}`);
let server, redis, broker;

beforeAll(async () => {
  server = await startRedis();
  redis = await connectRedis(server.url, "patient");
  broker = await openBroker(redis, { progress: false });
});
beforeEach(async () => {
  await redis.flushall();
  await broker.models.register(MODEL);
});
afterAll(async () => {
  broker?.notices.close();
  redis?.disconnect();
  await server?.stop();
});

async function submit(owner, more) {
  const job = { url: "/v1/completions", body: { prompt: "a" }, ...more };
  return (await submitJob(broker, parseSubmission(job, DEFAULT_POLICY.limits, { owner }), DEFAULT_POLICY))
    .record.id;
}

function openSource(lockMs = 600_000) {
  const source = new OwnersSource(redis, QUEUE, lockMs);
  onTestFinished(() => source.close(true));
  return source;
}

const takerOf = (id, isFree, room = 1) => ({ keeper: () => ({ id, isFree }), roomFor: () => room });

/** Completes each job at once. `finished` gets each one's entry. */
function startConsumer() {
  const finished = [];
  async function process(held) {
    const { claim } = await Claim.take(redis, held.entry.id, held.token);
    await claim.start();
    await Promise.all([claim.finish(OUTCOME), held.complete()]);
    finished.push(held.entry);
  }
  const handler = { queue: QUEUE, isOwnId: () => true, roomBeside: () => NO_CUTOFFS, process };
  const consumer = new Consumer({ redis, log, lockMs: 600_000, canWork: () => true }, handler);
  const stop = () => consumer.drain(AbortSignal.abort());
  onTestFinished(stop);
  return { finished, stop };
}

/** Those of the directory, and of any queue but the default owner's. */
const ownersKeys = async () => (await redis.keys("*")).filter((name) => /\/|:(queues|waiting):/.test(name));
const connections = async () => (await redis.client("LIST")).trim().split("\n").length;

test("owners take turns whatever their priorities, and each owner's jobs come by priority", async () => {
  const alices = [await submit("alice", { priority: 2 }), await submit("alice", { priority: 1 })];
  alices.push(await submit("alice", { priority: 2 }), await submit("alice", { priority: 2 }));
  const bobs = [await submit("bob", { priority: 10 }), await submit("bob", { priority: 10 })];
  const source = openSource();
  const taken = [];
  while (taken.length < 6) taken.push((await source.next("token", NO_CUTOFFS))[0].id);
  expect(taken).toEqual([alices[1], bobs[0], alices[0], bobs[1], alices[2], alices[3]]);
});

test("an owner whose look-ahead is full gives only a sooner job", async () => {
  await submit("alice");
  const source = openSource();
  const next = async () => (await source.next("token", new Map([["alice", 5]])))[0]?.id;
  expect(await next()).toBeUndefined();
  for (const sender of [["alice", { priority: 4 }], ["bob"]]) {
    const id = await submit(...sender);
    expect([await next(), await next()]).toEqual([id, undefined]);
  }
});

test("such a job is not passed over for another owner who always has room", async () => {
  for (let count = 0; count < 3; count++) await submit("alice", { priority: 1 });
  const sooner = await submit("bob", { priority: 4 });
  await submit("bob");
  const source = openSource();
  const next = async () => (await source.next("token", new Map([["bob", 5]])))[0].id;
  expect([await next(), await next()]).toContain(sooner);
});

test.each([
  ["one at a time while they are new", -600_000, [1, 1, 1, 1, 1, 1]],
  ["as many as it has room for once they have piled up", 1000, [1, 3, 2]],
])("a worker takes an owner's jobs in order, %s", async (_, ageMs, sizes) => {
  const ids = [];
  while (ids.length < 6) ids.push(await submit("default"));
  for (const id of ids) await redis.hset(key(QUEUE.name, id), "timestamp", Date.now() - ageMs);
  const source = openSource();
  const trips = [];
  while (trips.flat().length < 6) trips.push(await source.next("token", NO_CUTOFFS, takerOf("a", true, 3)));
  expect(trips.map(({ length }) => length)).toEqual(sizes);
  expect(trips.flat().map(({ id }) => id)).toEqual(ids);
});

test("taking the last job wakes no other worker, and taking an earlier one does", async () => {
  for (let count = 0; count < 2; count++) await submit("default");
  const source = openSource();
  for (const wakes of [1, 0]) {
    await source.next("token", NO_CUTOFFS);
    expect(await redis.exists(key(QUEUE.name, "marker"))).toBe(wakes);
  }
});

test("200 owners cost about as many commands for each job as one, and no more connections", async () => {
  const JOBS = 600;
  const costs = [];
  for (const owners of [ownersOf(1), ownersOf(200)]) {
    let consumer;
    const commands = await commandsDuring(redis, async () => {
      for (let index = 0; index < JOBS; index++) await submit(owners[index % owners.length]);
      consumer = startConsumer();
      await until(() => consumer.finished.length === JOBS);
    });
    costs.push({ commands: commands / JOBS, connections: await connections() });
    await until(async () => (await ownersKeys()).length === 0, "the owners' queues to be deleted");
    await consumer.stop();
    await until(async () => (await connections()) < costs[0].connections);
  }
  const [one, many] = costs;
  expect(many.commands).toBeLessThan(1.1 * one.commands);
  expect(many.connections).toBe(one.connections);
});

test("the backlog counts every owner's jobs, and a queue goes with its last job though no worker is up", async () => {
  const owners = ["default", ...ownersOf(3)];
  const ids = await Promise.all(owners.map((owner) => submit(owner)));
  expect((await readDepth(redis, QUEUE)).counts).toEqual({
    waiting: 0,
    prioritized: 4,
    delayed: 0,
    active: 0,
  });
  for (const [index, owner] of owners.entries()) await new Jobs(broker).cancel(owner, ids[index]);
  expect(await ownersKeys()).toEqual([]);
});

test("what a dead worker held or had postponed comes back, for each of 200 owners", async () => {
  const ids = await Promise.all(ownersOf(200).map((owner) => submit(owner)));
  const [holding, postponing] = [openSource(1000), openSource()];
  for (const _ of ids.slice(0, 150)) await holding.next("dead", NO_CUTOFFS);
  const entries = [];
  for (const _ of ids.slice(150)) entries.push(...(await postponing.next("dead", NO_CUTOFFS)));
  for (const entry of entries) {
    await entry.moveToDelayed(Date.now() + 1000, "dead");
    await postponing.afterReturn(entry, 0);
  }

  const { finished } = startConsumer();
  await until(() => finished.length === ids.length);
  expect(finished.map(({ id }) => id).sort()).toEqual(ids.sort());
  expect(finished.filter((entry) => entry.stalledCounter === 1)).toHaveLength(150);
  await until(async () => (await ownersKeys()).length === 0, "the owners' queues to be deleted");
});

test("a postponed job comes to each of three idle workers sooner or later", async () => {
  await submit("default");
  const takers = new Set();
  const consumers = [0, 1, 2].map((worker) => {
    async function process(held) {
      takers.add(worker);
      // A delay that does not grow with the job's age, so that many draws are quick.
      held.entry.timestamp = Date.now();
      await held.postpone();
    }
    const handler = { queue: QUEUE, isOwnId: () => true, roomBeside: () => NO_CUTOFFS, process };
    return new Consumer({ redis, log, lockMs: 600_000, canWork: () => true }, handler);
  });
  await until(() => takers.size === consumers.length);
  await Promise.all(consumers.map((consumer) => consumer.drain(AbortSignal.abort())));
});

test("a job whose submitter died before it told the directory is found by the sweeper", async () => {
  const id = await submit("alice");
  await redis.del(key("queues", QUEUE.name), key("waiting", QUEUE.name));
  const { finished } = startConsumer();
  await until(() => new Sweeper(redis, broker.queues, log).sweep().then(() => finished.length > 0));
  expect(finished).toMatchObject([{ id, owner: "alice" }]);
});

describe("a conversation's next turn", () => {
  const TURN = { body: { prompt: "a", prompt_cache_key: "chat 1" } };

  async function startWorker(id) {
    const source = openSource();
    await broker.workers.beat({
      id,
      serves: { ...MODEL, fingerprints: {} },
      report: { status: { state: "ready" } },
    });
    // The cutoff is nobody's, and only keeps the source from blocking.
    return async (isFree = true) => {
      const [entry] = await source.next("token", new Map([["", 0]]), takerOf(id, isFree));
      if (entry) await Claim.take(redis, entry.id, "token", id);
      return entry?.id;
    };
  }

  /** The job seems to have been submitted `ageMs` ago, so that no test depends on how fast it runs. */
  async function submitTurn(owner, ageMs = -600_000) {
    const id = await submit(owner, TURN);
    await redis.hset(key("job", id), "created", Date.now() - ageMs);
    await new Directory(redis, QUEUE.name).announce(owner);
    return id;
  }

  let keeper, other;
  beforeEach(async () => {
    [keeper, other] = [await startWorker("keeper"), await startWorker("other")];
    const first = await submitTurn("alice");
    expect(await keeper()).toBe(first);
  });

  test("is left to the worker that ran the one before, and holds up no other owner with the same key", async () => {
    const [alices, bobs] = [await submitTurn("alice"), await submitTurn("bob")];
    expect([await other(), await other(), await keeper()]).toEqual([bobs, undefined, alices]);
  });

  test("goes to another worker if that one has no free slot, and so does the turn after it", async () => {
    const second = await submitTurn("alice");
    expect([await keeper(false), await other()]).toEqual([undefined, second]);
    const third = await submitTurn("alice");
    expect([await keeper(), await other()]).toEqual([undefined, third]);
  });

  test("goes to any worker after 50 ms", async () => {
    const id = await submitTurn("alice");
    await redis.hset(key("job", id), "created", Date.now() - 50);
    expect(await other()).toBe(id);
  });

  test("does not wait for a worker that has stopped", async () => {
    await broker.workers.leave("keeper");
    const id = await submitTurn("alice");
    expect(await other()).toBe(id);
  });

  test("is left by idle workers too, who pass their wake-up on", async () => {
    async function takeAs(id) {
      const source = openSource();
      while (!source.closing)
        if ((await source.next("token", NO_CUTOFFS, takerOf(id, true))).length > 0) return id;
    }
    await submitTurn("alice");
    await redis.del(key(QUEUE.name, "marker"));
    const others = ["other", "third"].map(takeAs);
    await until(() => redis.exists(key(QUEUE.name, "marker")));
    expect(await Promise.race([...others, takeAs("keeper")])).toBe("keeper");
  });
});

test("a real worker is noted as the keeper of each conversation that asks, and of no other", async () => {
  const fleet = await startFleet({ workerFlags: SMALL_FLAGS });
  onTestFinished(() => fleet.stop());
  const keepers = () => fleet.redis.client.hvals(key("prefixes", QUEUE.name));
  await fleet.run(tokens(1));
  expect(await keepers()).toEqual([]);
  for (const prompt_cache_key of ["a", "a", "b"]) await fleet.run(tokens(1, { prompt_cache_key }));
  const { id } = await workerWhere(fleet);
  expect(await keepers()).toEqual([id, id]);
});

test("an idle API and worker send Redis under 20 commands a second", async () => {
  const fleet = await startFleet({ workerFlags: SMALL_FLAGS });
  onTestFinished(() => fleet.stop());
  const { client } = fleet.redis;
  await fleet.run(tokens(1));
  await until(async () => !(await client.exists(key("queues", QUEUE.name))));
  const start = performance.now();
  const commands = await commandsDuring(client, () => sleep(20_000));
  expect((1000 * commands) / (performance.now() - start)).toBeLessThan(20);
});
