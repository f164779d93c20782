// --queue with a producer on BullMQ 5, while the worker runs on BullMQ 6. Each test has a queue of its own.
import * as bullmq6 from "bullmq";
import * as bullmq5 from "bullmq5";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { bullmqAt, queueNames } from "../support/bullmq.js";
import { ENDLESS, longFlags, longModel, tokens, workerWhere } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const YEAR_MS = 365 * 24 * 3_600_000;
const names = queueNames(16);
let fleet;

beforeAll(async () => {
  fleet = await startFleet({ model: await longModel(), workerFlags: longFlags(2), workers: 0 });
  await fleet.addWorker(names.flags, { TZ: "Asia/Tokyo" });
});
afterAll(() => fleet?.stop());

function open(library, name = names.take(), options) {
  const bullmq = bullmqAt(fleet.redisUrl, "bull", library);
  return { bullmq, name, queue: bullmq.queue(name, options), events: bullmq.events(name) };
}

const statesOf = (jobs) => Promise.all(jobs.map((job) => job.getState()));
const leaves = (job, state) => until(async () => (await job.getState()) !== state, `a job to leave ${state}`);

describe.each([
  [5, bullmq5],
  [6, bullmq6],
])("while a producer on BullMQ %i has its queue paused", (major, library) => {
  test.each([0, 1])(
    "a delayed job that falls due behind %i others waits, and runs in its turn",
    async (ahead) => {
      const { queue, events } = open(library);
      const completed = [];
      events.on("completed", ({ jobId }) => completed.push(jobId));
      await queue.setGlobalConcurrency(1);
      await queue.pause();
      const jobs = ahead ? [await queue.add("before", tokens(1))] : [];
      jobs.push(await queue.add("soon", tokens(1), { delay: 1 }));
      await leaves(jobs.at(-1), "delayed");
      jobs.push(await queue.add("after", tokens(1)));
      expect(await queue.getWaitingCount()).toBe(jobs.length);

      await queue.pause();
      await queue.resume();
      expect(await statesOf(jobs)).not.toContain("unknown");
      await until(() => completed.length === jobs.length);
      expect(completed).toEqual(jobs.map(({ id }) => id));
    },
  );

  test("a flow's parent whose children have ended waits there", async () => {
    const { bullmq, name } = open(library);
    const parents = bullmq.queue(`report-${major}`);
    await parents.pause();
    const other = await parents.add("other", {});
    const children = [{ name: "child", queueName: name, data: tokens(1) }];
    const { job } = await bullmq.flows().add({ name: "parent", queueName: parents.name, children });
    await leaves(job, "waiting-children");
    await parents.resume();
    expect(await statesOf([job, other])).toEqual(["waiting", "waiting"]);
  });

  test("a job that stalls and one that a stopping worker hands back wait there", async () => {
    const { queue, name } = open(library, `stopping-${major}`);
    const worker = await fleet.addWorker([
      "--queue",
      name,
      "--drain-timeout",
      "1ms",
      "--lock-duration",
      "1h",
    ]);
    onTestFinished(() => worker.kill());
    const [stalled, running] = [await queue.add("long", ENDLESS), await queue.add("long", ENDLESS)];
    await workerWhere(fleet, ({ pid, jobs_running }) => pid === worker.pid && jobs_running === 2);
    await queue.pause();
    const added = await queue.add("short", tokens(1));
    await fleet.redis.client.del(queue.toKey(`${stalled.id}:lock`));
    await leaves(stalled, "active");
    expect(await worker.kill("SIGTERM")).toBe(0);
    await queue.resume();
    expect(await statesOf([stalled, running, added])).toEqual(["waiting", "waiting", "waiting"]);
  });
});

test("the jobs of a queue that BullMQ 5 has paused count as its backlog", async () => {
  const { queue, name } = open(bullmq5);
  await queue.pause();
  await queue.add("n", tokens(1));
  const backlog = new RegExp(`^plateau_application_queue_backlog\\{.*"${name}".*\\} 1$`, "m");
  await until(async () => backlog.test((await fleet.call("GET", "/metrics")).body), "the backlog", 15_000);
});

describe("a repeating job of BullMQ 5", () => {
  /** Starts the run that is next without waiting for its time, and gives it once it has ended. */
  async function runNext(queue) {
    const [job] = await queue.getDelayed();
    await job.promote();
    await until(async () => (await job.isCompleted()) || job.isFailed(), `${job.id} to end`);
    return queue.getJob(job.id);
  }

  test.each([
    { every: YEAR_MS },
    { pattern: "0 3 1 1 *" },
    { pattern: "0 3 1 1 *", tz: "Europe/Paris", key: "yearly" },
  ])("with %j has its data in every run, up to its limit", async (repeat) => {
    const { queue } = open(bullmq5);
    // An integer that JavaScript can write and not read back exactly, which BullMQ cannot write again as we parse it.
    const data = tokens(2, { seed: 2 ** 63 });
    await queue.add("digest", data, { repeat: { ...repeat, limit: 3 } });
    for (let run = 0; run < 3; run++)
      expect(await runNext(queue)).toMatchObject({ data, returnvalue: { usage: { completion_tokens: 2 } } });
    expect(await queue.getDelayedCount()).toBe(0);
  });

  test("keeps to UTC if it says so, and ends when it is removed", async () => {
    const { queue } = open(bullmq5);
    const repeat = { pattern: "0 3 1 1 *", utc: true };
    await queue.add("digest", tokens(1), { repeat });
    await runNext(queue);
    const [{ next }] = await queue.getRepeatableJobs();
    expect(new Date(next).toISOString()).toMatch(/-01-01T03:00:00/);
    await queue.removeRepeatable("digest", repeat);
    expect(await queue.getDelayedCount()).toBe(0);
  });

  test("runs from a job scheduler too", async () => {
    const { queue } = open(bullmq5);
    await queue.upsertJobScheduler("a:b:c:d:e", { pattern: "0 3 1 1 *" }, { data: tokens(2) });
    for (let run = 0; run < 2; run++)
      expect((await runNext(queue)).returnvalue.usage.completion_tokens).toBe(2);
  });

  test.each([
    ["a key of the old form", { every: YEAR_MS, key: "digest::::3600000" }, /repeat key/],
    ["a pattern that only the application can read", { pattern: "RRULE:FREQ=YEARLY" }, /cannot be scheduled/],
  ])("with %s is named, and left for a worker that can serve it", async (_name, repeat, reason) => {
    const settings = { repeatStrategy: (afterMs) => afterMs + YEAR_MS };
    const { queue } = open(bullmq5, undefined, { settings });
    const job = await queue.add("digest", tokens(1), { repeat });
    await job.promote();
    await until(async () => !["waiting", "active"].includes(await job.getState()), "the worker", 15_000);

    expect(await queue.getDelayed()).toMatchObject([{ id: job.id, data: tokens(1), attemptsMade: 0 }]);
    expect((await queue.getJobLogs(job.id)).logs).toEqual([expect.stringMatching(reason)]);
    await fleet.workers[0].printed(new RegExp(`${job.id} repeats.*upsertJobScheduler`));
  });
});
