// Entries that an application adds to Plateau's own queues by mistake.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { newId } from "../../dist/queue/ids.js";
import { PREFIX, QUEUE_KINDS, queueName } from "../../dist/queue/keys.js";
import { bullmqAt } from "../support/bullmq.js";
import { SMALL_FLAGS, tokens } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const ADVICE = /internal to Plateau.*--queue NAME.*Producer/;
const OWN_IDS = {
  jobs: () => newId("job"),
  chunks: () => `${newId("batch")}-0`,
  control: () => newId("call"),
};
let fleet, bullmq;

beforeAll(async () => {
  fleet = await startFleet({ workerFlags: SMALL_FLAGS });
  bullmq = bullmqAt(fleet.redisUrl, PREFIX);
});
afterAll(() => fleet?.stop());

describe.each(QUEUE_KINDS)("in the %s queue", (kind) => {
  const name = queueName(kind, "tiny");

  test.each([
    ["a request", tokens(1), () => ({ attempts: 3 })],
    ["an entry that asks to be removed", tokens(1), () => ({ removeOnFail: true })],
    ["data that looks like a newer format", { v: 2 }, () => ({})],
    ["an id that looks like one of ours", null, () => ({ jobId: OWN_IDS[kind]() })],
  ])("%s fails once, and its producer and the log say how to add a job", async (_name, data, options) => {
    const queue = bullmq.queue(name, { skipMetasUpdate: true });
    const { id } = await queue.add("mine", data, options());
    await until(async () => (await queue.getJobState(id)) === "failed");
    expect(await queue.getJob(id)).toMatchObject({
      data,
      attemptsMade: 1,
      failedReason: expect.stringMatching(ADVICE),
    });
    await fleet.workers[0].printed(new RegExp(`"${name}","entry":"${id}".*entry failed.*Producer`), 60_000);
    expect(await queue.getJobCountByTypes("waiting", "prioritized", "delayed", "active", "completed")).toBe(
      0,
    );
  });

  test.each([
    ["a request", tokens(1), () => ({})],
    ["a request that asks to be removed", tokens(1), () => ({ removeOnFail: true })],
    ["a copy of one of our entries", { v: 1 }, () => ({ jobId: OWN_IDS[kind]() })],
  ])("a parent does not go ahead without a child that is %s", async (_name, data, options) => {
    const children = [{ name: "child", queueName: name, data, opts: options() }];
    const flow = await bullmq.flows().add({ name: "parent", queueName: "report", children });
    await until(() => flow.children[0].job.isFailed());
    // This one would trim the failed set down to itself.
    const later = await bullmq.queue(name, { skipMetasUpdate: true }).add("mine", data, { removeOnFail: 1 });
    await until(() => later.isFailed());
    expect(await flow.job.getState()).toBe("waiting-children");
    expect((await fleet.run(tokens(1))).status).toBe("completed");
  });
});

test("the API's queue of webhooks refuses an entry in the same way", async () => {
  const children = [{ name: "child", queueName: "webhooks", data: tokens(1), opts: { removeOnFail: true } }];
  const flow = await bullmq.flows().add({ name: "parent", queueName: "report", children });
  await until(() => flow.children[0].job.isFailed());
  const [failed] = await bullmq.queue("webhooks", { skipMetasUpdate: true }).getFailed();
  expect(failed.failedReason).toMatch(ADVICE);
  expect(await flow.job.getState()).toBe("waiting-children");
});
