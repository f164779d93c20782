// Owners take turns, and a sooner job is not held up. A witness paces the engine, and logs the order in which work begins.
import { describe, expect, onTestFinished, test } from "vitest";
import { key, PREFIX, queueName } from "../../dist/queue/keys.js";
import { SLOTS, SMALL_ENGINE } from "../batch/command.js";
import { markedJob, markedRows, startWitness } from "../batch/witness.js";
import { bullmqAt } from "../support/bullmq.js";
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
import { startSharedFleet, submitMany, tokensOf } from "../support/owners.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

/** The witness logs it as "a", and can stall the engine at it. */
const [{ body: CROWD_JOB }] = markedRows(1, 20);

async function setUp({ stepMs = 2, workers = 1 } = {}) {
  const witness = await startWitness({ stepMs });
  const fleet = await startSharedFleet({ workers, workerFlags: SMALL_ENGINE, env: witness.env("a") });
  onTestFinished(async () => {
    witness.allow();
    await fleet.stop();
    witness.close();
  });
  return { witness, fleet, ...fleet };
}

describe("another owner's job starts within two rounds of the slots", () => {
  /** The engine stands still until the worker has the job, so a slow machine cannot add to the count. */
  async function expectPromptStart({ witness, bob }) {
    await witness.reached(5 * SLOTS);
    const { id } = await bob.submit(markedJob(1), { priority: 10 });
    await jobWith(bob, id, { attempts: 1 });
    witness.allow();
    expect((await bob.finished(id)).status).toBe("completed");
    expect(witness.log().indexOf("!") - 5 * SLOTS).toBeLessThanOrEqual(2 * SLOTS);
  }

  test("while one keeps 1,000 waiting at priority 1", async () => {
    const parts = await setUp({ stepMs: 10 });
    parts.witness.allow(5 * SLOTS);
    await submitMany(parts.alice, 1000 + 7 * SLOTS, CROWD_JOB, { priority: 1 });
    await expectPromptStart(parts);
  });

  test("while one has sent three requests of 2,048 prompts, which is more than the engine takes in", async () => {
    const parts = await setUp({ stepMs: 10 });
    parts.witness.allow(5 * SLOTS);
    const prompt = Array.from({ length: 2048 }, (_, index) => [65 + (index % 26), ...CROWD_JOB.prompt]);
    await submitMany(parts.alice, 3, { ...CROWD_JOB, prompt });
    await expectPromptStart(parts);
  });

  test("while one runs a batch", async () => {
    const parts = await setUp({ stepMs: 10 });
    parts.witness.allow(5 * SLOTS);
    await parts.alice.submitBatch(markedRows(600, 20).map((row) => row.body));
    await expectPromptStart(parts);
  });
});

test("a job keeps its turn when a stopping worker hands it back, and gets one if its producer knows of no lanes", async () => {
  const { alice, bob, redis, workers, stop } = await startSharedFleet({
    model: await longModel(),
    workerFlags: longFlags(1),
  });
  onTestFinished(stop);
  await startEndless(alice);
  await submitMany(alice, 20, ENDLESS, { priority: 1 });
  const { id } = await bob.submit(ENDLESS, { priority: 10 });
  await jobWith(bob, id, { attempts: 1 });
  const lane = key("lane", queueName("jobs", "long"), "bob");
  await until(async () => !(await redis.client.exists(lane)), "the job to leave its lane");
  await workers[0].stop();
  expect(await redis.client.zrange(lane, 0, -1)).toEqual([id]);

  await redis.client.del(lane, key("lanes", queueName("jobs", "long")));
  await workers[0].restart();
  await jobWith(bob, id, { attempts: 1 });
});

describe("two owners with long queues each get 45% to 55% of the tokens", () => {
  const QUEUED_TOKENS = 30_000;
  const countOf = (body) => Math.ceil(QUEUED_TOKENS / (body.prompt.length + body.max_tokens));
  const jobs = (body, extra) => (caller) => submitMany(caller, countOf(body), body, extra);
  const rows = (body) => (caller) => caller.submitBatch(Array(countOf(body)).fill(body));
  const SHORT = tokens(30);
  const LONG = tokens(400);

  test.each([
    ["when one sends much longer answers", jobs(SHORT, { priority: 10 }), jobs(LONG, { priority: 1 }), 1],
    [
      "when one sends much longer prompts, as a batch",
      jobs(SHORT),
      rows(tokens(30, { prompt: "a".repeat(400) })),
      1,
    ],
    ["with two batches, on two workers", rows(SHORT), rows(LONG), 2],
  ])("%s", async (_name, sendAlices, sendBobs, workers) => {
    const { fleet, alice, bob } = await setUp({ workers, stepMs: 2 * workers });
    const bullmq = bullmqAt(fleet.redisUrl, PREFIX);
    const queues = ["jobs", "chunks"].map((kind) =>
      bullmq.queue(queueName(kind, "tiny"), { skipMetasUpdate: true }),
    );
    for (const queue of queues) await queue.pause();
    await Promise.all([sendAlices(alice), sendBobs(bob)]);
    await until(
      async () => (await fleet.redis.client.keys(key("lane", "*"))).length === 2,
      "both to have work",
    );
    await Promise.all(queues.map((queue) => queue.resume()));

    const [alices, bobs] = await until(
      async () => {
        const served = await Promise.all([alice, bob].map(tokensOf));
        return served[0] + served[1] >= QUEUED_TOKENS && served;
      },
      "half of the work to be done",
      170_000,
    );
    const share = alices / (alices + bobs);
    console.log(`The owner of the short jobs got ${(100 * share).toFixed(1)}% of ${alices + bobs} tokens`);
    expect(share).toBeGreaterThanOrEqual(0.45);
    expect(share).toBeLessThanOrEqual(0.55);
  });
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
    const fleet = await startFleet({ model: await longModel(), workerFlags: [...sizes, ...flags] });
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
