// The jobs of an application's queue, while workers and engines die.
import { expect, onTestFinished, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import { faultEnv } from "../support/faults.js";
import { ENDLESS, longFlags, longModel, tokens, workerWhere } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const NAME = "inference";

async function setUp({ flags = [], env } = {}) {
  const workerFlags = [...longFlags(4), "--queue", NAME, "--lock-duration", "2s", ...flags];
  const fleet = await startFleet({ model: await longModel(), workerFlags, env });
  onTestFinished(() => fleet.stop());
  const bullmq = bullmqAt(fleet.redisUrl);
  return { fleet, worker: fleet.workers[0], queue: bullmq.queue(NAME), events: bullmq.events(NAME) };
}

test("a worker killed under 200 jobs loses none, and each completes once", async () => {
  const { worker, queue, events } = await setUp();
  const completed = [];
  const stalled = [];
  events.on("completed", ({ jobId }) => completed.push(jobId));
  events.on("stalled", ({ jobId }) => stalled.push(jobId));
  const lengths = Array.from({ length: 200 }, (_, index) => 20 + index);
  const jobs = await queue.addBulk(lengths.map((length) => ({ name: "n", data: tokens(length) })));
  for (const moment of [20, 90]) {
    await until(() => completed.length >= moment);
    await worker.restart();
  }
  await until(async () => (await queue.getCompletedCount()) === 200 && completed.length >= 200);

  expect(stalled.length).toBeGreaterThan(0);
  expect(completed.toSorted()).toEqual(jobs.map(({ id }) => id).sort());
  const stored = await Promise.all(jobs.map(({ id }) => queue.getJob(id)));
  expect(stored.map((job) => job.returnvalue.usage.completion_tokens)).toEqual(lengths);
  expect(new Set(stored.map((job) => job.attemptsMade))).toEqual(new Set([1]));
});

test("a job that outlives worker after worker fails, as one of the API's does", async () => {
  const { fleet, worker, queue, events } = await setUp();
  const job = await queue.add("n", ENDLESS, { attempts: 3 });
  for (let lost = 1; lost <= 5; lost++) {
    await workerWhere(fleet, ({ pid, jobs_running }) => pid === worker.pid && jobs_running === 1);
    await worker.restart();
  }
  await expect(job.waitUntilFinished(events, 60_000)).rejects.toThrow(/^5 workers died/);
  expect(await queue.getJob(job.id)).toMatchObject({ attemptsMade: 1, stalledCounter: 5 });
});

test("on SIGTERM a job that outlasts the deadline goes back, and uses up no attempt", async () => {
  const { fleet, worker, queue } = await setUp({
    flags: ["--drain-timeout", "200ms", "--lock-duration", "1h"],
  });
  const { id } = await queue.add("n", ENDLESS);
  await workerWhere(fleet, ({ jobs_running }) => jobs_running === 1);
  expect(await worker.kill("SIGTERM")).toBe(0);
  expect(await queue.getWaiting()).toMatchObject([{ id, attemptsMade: 0 }]);
});

test("a 5xx follows attempts and backoff", async () => {
  const { queue, events } = await setUp({ env: await faultEnv({ failOnToken: 300 }) });
  const delays = [];
  events.on("delayed", ({ jobId }) => delays.push(jobId));
  const failureOf = async (options) => {
    const job = await queue.add("n", { prompt: [300] }, options);
    await expect(job.waitUntilFinished(events, 60_000)).rejects.toThrow();
    return queue.getJob(job.id);
  };

  const retried = await failureOf({ attempts: 3, backoff: { type: "exponential", delay: 200 } });
  expect(retried).toMatchObject({
    attemptsMade: 3,
    stacktrace: Array(3).fill(expect.stringMatching(/^500 /)),
  });
  await until(() => delays.length === 2);
  expect(retried.processedOn - retried.timestamp).toBeGreaterThanOrEqual(200 + 400);
  expect(await failureOf({})).toMatchObject({ attemptsMade: 1 });
  // Only the application's own worker has the function of a custom backoff.
  expect(await failureOf({ attempts: 3, backoff: { type: "mine" } })).toMatchObject({
    attemptsMade: 1,
    stalledCounter: 0,
  });
});
