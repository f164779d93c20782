// The costliest requests leave the event loops of the API and the worker free for other callers.
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import {
  CHAT,
  chat,
  costlySchema,
  HEAVY_FLAGS,
  MIB,
  manyKeys,
  runBatch,
  runUnread,
  times,
} from "../support/heavy.js";
import { startFleet } from "../support/service.js";

let fleet;

beforeAll(async () => {
  fleet = await startFleet({ workerFlags: [...HEAVY_FLAGS, "--queue", "mine"] });
});
afterAll(() => fleet?.stop());

describe("most of the work is done off the event loop, for", () => {
  const ticksIn = (path) => {
    const [user, system] = readFileSync(path, "latin1").split(") ")[1].split(" ").slice(11, 13);
    return Number(user) + Number(system);
  };

  /** The main thread's share of the processor time that the process takes. A busy machine does not change it. */
  async function loopShare(pid, work) {
    const read = () => [ticksIn(`/proc/${pid}/task/${pid}/stat`), ticksIn(`/proc/${pid}/stat`)];
    const before = read();
    await work();
    const [loop, all] = read().map((ticks, index) => ticks - before[index]);
    return loop / all;
  }

  const expectRefusal = async (body, code) =>
    expect((await fleet.call("POST", CHAT, body)).body.error.code).toBe(code);

  test.each([
    ["a costly schema", (seed) => expectRefusal(costlySchema(seed), "schema_too_large")],
    ["240,000 unknown keys", () => expectRefusal(manyKeys(), "unsupported_field")],
    [
      "a batch's costly schemas",
      async (seed) => expect((await runBatch(fleet, [costlySchema(seed)])).request_counts.failed).toBe(1),
    ],
  ])("%s", async (_, work) => {
    expect(await loopShare(fleet.api.pid, () => times(3, work))).toBeLessThan(0.4);
  });

  test("a costly schema that only a worker sees", async () => {
    const bullmq = bullmqAt(fleet.redisUrl);
    const [queue, events] = [bullmq.queue("mine"), bullmq.events("mine")];
    const refuse = async (seed) => {
      const job = await queue.add("costly", costlySchema(seed));
      await expect(job.waitUntilFinished(events)).rejects.toThrow("too much work");
    };
    expect(await loopShare(fleet.workers[0].pid, () => times(3, refuse))).toBeLessThan(0.4);
  });

  test("megabytes of brackets in a chat", async () => {
    const body = chat({ chat_template_kwargs: { unused: "<|".repeat(MIB / 2) } });
    expect(await loopShare(fleet.workers[0].pid, () => times(3, () => runUnread(fleet, body)))).toBeLessThan(
      0.4,
    );
  });
});
