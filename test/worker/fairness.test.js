// Every owner's work reaches the engine, whatever others have queued, and a sooner job is not held up.
// Whose turn it then is, and each owner's share of the tokens, are asserted in native/test/owners_test.cpp.
import pino from "pino";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { key, PREFIX, queueName } from "../../dist/queue/keys.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { runWorker } from "../../dist/worker/worker.js";
import { controlEngines, recordEngineJobs } from "../runner/controls.js";
import { bullmqAt } from "../support/bullmq.js";
import { openSupervisor, SMALL } from "../support/engines.js";
import {
  ENDLESS,
  jobWith,
  longFlags,
  longModel,
  readJob,
  startEndless,
  tokens,
  workerWhere,
} from "../support/jobs.js";
import { OWNERS, startSharedFleet, submitMany } from "../support/owners.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

/** A worker would wait out its drain for jobs that never end. */
const NO_DRAIN = ["--drain-timeout", "100ms"];

describe("while the engines stand still", () => {
  const { slots: SLOTS } = SMALL;
  let fleet;
  let models = 0;
  beforeAll(async () => {
    fleet = await startSharedFleet({ workers: 0 });
  });
  afterAll(() => fleet?.stop());

  /** Workers in this process. Their model has a new name, so its queues hold nothing of another test's. */
  async function startWorkers(count) {
    const model = `model-${++models}`;
    const { env, allowSteps } = controlEngines({ steps: 0 });
    const log = pino({ enabled: false });
    const runners = [];
    while (runners.length < count) {
      const { runner } = await openSupervisor({ modelName: model, env, faults: {} });
      const redis = await connectRedis(fleet.redisUrl, "patient", log);
      const options = { limits: DEFAULT_LIMITS, lockMs: 600_000, applicationQueues: [] };
      const worker = await runWorker(redis, [runner], log, options);
      onTestFinished(async () => {
        allowSteps();
        await worker.drain(AbortSignal.abort());
        redis.disconnect();
      });
      runners.push(runner);
    }
    await until(async () => (await fleet.alice.call("GET", `/v1/models/${model}`)).status === 200);
    return { model, runners, allowSteps, sent: recordEngineJobs() };
  }

  const jobs = (count, extra) => (caller, body) => submitMany(caller, count, body, extra);
  const rows = (count) => (caller, body) => caller.submitBatch(Array(count).fill(body));
  const prompts = (requests) => (caller, body) =>
    submitMany(caller, requests, { ...body, prompt: Array(2048).fill([65, 66, 67]) });

  test.each([
    ["keeps 200 jobs waiting at priority 1", jobs(200, { priority: 1 }), SLOTS + 1],
    ["has sent three requests of 2,048 prompts, which is more than the engine takes in", prompts(3), 3000],
    ["runs a batch", rows(200), 2 * SLOTS],
  ])("another owner's job gets the next free slot, though one %s", async (_name, crowd, engineJobs) => {
    const { model, runners, allowSteps, sent } = await startWorkers(1);
    await crowd(fleet.alice, tokens(20, { model }));
    await until(() => sent.jobs.length >= engineJobs && sent.admitted.length > 0);
    await fleet.bob.submit(tokens(1, { model }), { priority: 10 });
    await until(() => sent.jobs.some(({ owner }) => owner === "bob"));
    await sent.reached(runners[0]);

    const running = sent.admitted.length;
    allowSteps(25);
    await until(() => sent.admitted.length > running);
    expect(sent.admitted[running].owner).toBe("bob");
  });

  test.each([
    ["jobs of different priorities", jobs(40, { priority: 10 }), jobs(40, { priority: 1 }), 1],
    ["jobs and a batch", jobs(40), rows(100), 1],
    ["two batches, on two workers", rows(200), rows(200), 2],
  ])("each engine is kept supplied with both owners' work: %s", async (_name, alices, bobs, workers) => {
    const { model, allowSteps, sent } = await startWorkers(workers);
    // One token is no prefix to wait for, so each job takes exactly four steps.
    const body = tokens(4, { model, prompt: [65] });
    await alices(fleet.alice, body);
    await bobs(fleet.bob, body);
    const waitingCounts = () => OWNERS.flatMap(sent.waitingOf);
    const areFull = () =>
      waitingCounts().filter((count) => count >= SLOTS).length === workers * OWNERS.length;
    for (let round = 1; round <= 5; round++) {
      await until(areFull, `round ${round}'s look-aheads`);
      // The rest stays in Redis, for other workers.
      expect(Math.max(...waitingCounts())).toBeLessThanOrEqual(2 * SLOTS);
      const started = sent.admitted.length;
      // In four steps the running jobs end, and as many start.
      allowSteps(4 * round);
      await until(() => sent.admitted.length >= started + workers * SLOTS);
    }
    expect(new Set(sent.admitted.map(({ owner }) => owner))).toEqual(new Set(OWNERS));
  });
});

test("a job keeps its turn when a stopping worker hands it back", async () => {
  const { alice, bob, redis, workers, stop } = await startSharedFleet({
    model: await longModel(),
    workerFlags: [...longFlags(1), ...NO_DRAIN],
  });
  onTestFinished(stop);
  await startEndless(alice);
  await submitMany(alice, 20, ENDLESS, { priority: 1 });
  const { id } = await bob.submit(ENDLESS, { priority: 10 });
  await jobWith(bob, id, { attempts: 1 });
  const waitingOwners = () => redis.client.zrange(key("waiting", queueName("jobs", "long")), 0, -1);
  await until(async () => !(await waitingOwners()).includes("bob"), "the job to leave its queue");
  await workers[0].stop();
  expect(await waitingOwners()).toEqual(["alice", "bob"]);
  expect(await redis.client.zrange(key("jobs.long/bob", "prioritized"), 0, -1)).toEqual([id]);

  await workers[0].restart();
  await jobWith(bob, id, { attempts: 1 });
});

test("with one owner, jobs begin by priority and then in the order that they came", async () => {
  const fleet = await startFleet({ workerFlags: ["--slots", 1, "--look-ahead", 1] });
  onTestFinished(() => fleet.stop());
  await fleet.workers[0].stop();
  const sent = [];
  for (let index = 0; index < 30; index++)
    sent.push(await fleet.submit(tokens(1), { priority: 1 + ((7 * index) % 4) }));
  const events = bullmqAt(fleet.redisUrl, PREFIX).events(queueName("jobs", "tiny"));
  const taken = [];
  events.on("active", ({ jobId }) => taken.push(jobId));
  await fleet.workers[0].restart();
  await until(() => taken.length === sent.length);
  expect(taken).toEqual(sent.toSorted((a, b) => a.priority - b.priority).map(({ id }) => id));
});

describe("a sooner job that fits starts at once, behind long jobs that wait for the pool", () => {
  /** One long job runs, and leaves three slots free. The look-ahead is full of others, which do not fit. */
  async function fillWith(longJob, flags = []) {
    const sizes = ["--context", 65_536, "--kv-tokens", 65_536, "--slots", 4];
    const fleet = await startFleet({
      model: await longModel(),
      workerFlags: [...sizes, ...NO_DRAIN, ...flags],
    });
    onTestFinished(() => fleet.stop());
    const running = await startEndless(fleet, {}, { priority: 10 });
    for (let count = 0; count < 8; count++) await longJob(fleet);
    await workerWhere(fleet, (worker) => worker.jobs_waiting >= 4);
    return {
      fleet,
      expectStillRunning: async () => expect((await readJob(fleet, running.id)).status).toBe("in_progress"),
    };
  }

  test.each([
    ["that fill the look-ahead", ENDLESS],
    [
      "whose prompts fill the gate to the engine",
      tokens(40_000, { prompt: Array(40).fill(Array(15_000).fill(65)) }),
    ],
  ])("%s", async (_name, body) => {
    const { fleet, expectStillRunning } = await fillWith(({ submit }) => submit(body, { priority: 10 }));
    expect((await fleet.run(tokens(2), { priority: 1 })).status).toBe("completed");
    await expectStillRunning();
  });

  test("in an application's queue", async () => {
    let queue;
    const add = ({ redisUrl }) => {
      queue ??= bullmqAt(redisUrl).queue("mine");
      return queue.add("long", ENDLESS, { priority: 10 });
    };
    const { expectStillRunning } = await fillWith(add, ["--queue", "mine"]);
    const job = await queue.add("short", tokens(2), { priority: 1 });
    await until(() => job.isCompleted());
    expect(await queue.getActiveCount()).toBe(4);
    await expectStillRunning();
  });
});
