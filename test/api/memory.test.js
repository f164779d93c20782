// The resident memory of the API and Redis under the heaviest legal clients.
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import {
  digestOf,
  HEAVY_FLAGS,
  LARGE_BODY,
  MAXIMAL_REPLY,
  MIB,
  open,
  peaksDuring,
  runBatch,
  runUnread,
  startBystander,
  times,
} from "../support/heavy.js";
import { jobKeys } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";
import { PAST_A_LIMIT } from "./bad-jobs.js";

const SLOW = { timeout: 600_000 };
let fleet;

beforeAll(async () => {
  // Redis would fork to rewrite its log at a moment of its own choosing, and the fork would count as a rise.
  fleet = await startFleet({ workerFlags: HEAVY_FLAGS, redis: { args: ["--appendonly", "no"] } });
});
afterAll(() => fleet?.stop());

/** How far the API and Redis rose over what they held before, while a bystander was served without a fault. */
async function risesDuring(work) {
  await fleet.api.restart();
  const bystander = startBystander(fleet);
  const measured = peaksDuring({ api: fleet.api.pid, redis: fleet.redis.pid }, work);
  const { start, peak } = await measured.finally(() => bystander.stop());
  expect(bystander.seen.faults).toEqual([]);
  return { api: (peak.api - start.api) / MIB, redis: (peak.redis - start.redis) / MIB };
}

test("a result with the most logprobs costs no copy for each reader, whether they read or stall", async () => {
  const path = `/v1/jobs/${await runUnread(fleet, MAXIMAL_REPLY)}`;
  let stalled, answers;
  // The API serves its readers in turn. By the time that the later ones have all of the result, it could have fetched
  // as much for the stalled ones.
  const rises = await risesDuring(async () => {
    stalled = await times(20, () => open(fleet, path));
    answers = await times(20, async () => digestOf(await open(fleet, path)));
  });
  expect(answers).toEqual(Array(20).fill({ ...answers[0], status: 200 }));
  expect(answers[0].bytes).toBeGreaterThan(15 * MIB);
  expect(rises.api).toBeLessThan(64);
  expect(rises.redis).toBeLessThan(16);

  const { result } = await json(stalled.pop());
  expect(result.choices.map(({ logprobs }) => logprobs.content.length)).toEqual(Array(16).fill(775));
  // A reader who has begun cannot be told of the deletion, so the connection is cut.
  await fleet.call("DELETE", path);
  await expect(json(stalled.pop())).rejects.toThrow("aborted");
  for (const response of stalled) response.destroy();
  expect((await jobKeys(fleet.redis.client)).filter((key) => key.endsWith(path.slice(-32)))).toEqual([]);
});

test("50 bodies of 4 MiB wait their turn", SLOW, async () => {
  const rises = await risesDuring(() => times(50, () => runUnread(fleet, LARGE_BODY)));
  expect(rises.api).toBeLessThan(240);
});

test("a batch of 4 MiB rows is never in memory whole", SLOW, async () => {
  const rises = await risesDuring(async () => {
    expect((await runBatch(fleet, Array(60).fill(LARGE_BODY))).request_counts.completed).toBe(60);
  });
  expect(rises.api).toBeLessThan(240);
});

test("input past a limit leaves no lasting rise", async () => {
  await fleet.api.restart();
  const resident = () => readProcessMemory(fleet.api.pid).rssAnonBytes;
  const before = resident();
  const texts = PAST_A_LIMIT.map(([, body]) => (typeof body === "string" ? body : JSON.stringify(body)));
  for (let round = 0; round < 5; round++) {
    const answers = await Promise.all(texts.map((text) => fleet.call("POST", "/v1/jobs", text)));
    expect(answers.map(({ status }) => status)).toEqual(PAST_A_LIMIT.map(([, , status]) => status));
  }
  await until(() => resident() < before + 8 * MIB, "the API's memory to come back");
});
