// Jobs that crowd the pool, are cancelled, or ask for the most, and what the engine holds afterwards.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { MIB, only, openSupervisor, requestOf, sharedRunner, user } from "../support/engines.js";
import { generatedModel, tinyAdapter } from "../support/models.js";
import { variedSchema } from "../support/schemas.js";
import { controlEngines, recordEngineJobs } from "./controls.js";
import { openAndClose } from "./reopening.js";

const EMPTY = {
  jobsWaiting: 0,
  jobsRunning: 0,
  slotsUsed: 0,
  kvTokensUsed: 0,
  scratchBytesUsed: 0,
  auditFailures: 0,
};

/** Each seed gives a prompt with a start of its own. */
const ids = (length, seed) => Array.from({ length }, (_, at) => (seed + at * (7919 + seed)) % 500);
const job = (length, max_tokens, seed, fields) =>
  requestOf({ prompt: ids(length, seed), max_tokens, ignore_eos: true, ...fields });

describe("in a pool of 512 tokens", () => {
  const engine = sharedRunner(Engine, async () => ({
    slots: 16,
    kvTokens: 512,
    stepTokens: 32,
    lora: { other: await tinyAdapter() },
  }));

  test("200 jobs at once, of which about four fit, all complete", async ({ annotate }) => {
    const sizes = Array.from({ length: 200 }, (_, at) => [20 + ((at * 53) % 170), 4 + ((at * 29) % 40)]);
    const outcomes = await Promise.all(
      sizes.map(([length, answer], at) => engine.current.run(job(length, answer, at))),
    );
    expect(
      outcomes.map(({ result }) => [result.usage.prompt_tokens, result.usage.completion_tokens]),
    ).toEqual(sizes);
    for (const { memory } of outcomes) {
      expect(memory.retained_bytes).toBe(0);
      expect(memory.kv_tokens_peak).toBeLessThanOrEqual(memory.kv_tokens_reserved);
    }
    expect(engine.current.status().stats).toMatchObject(EMPTY);
    const mean = outcomes.reduce((sum, { memory }) => sum + memory.kv_tokens_reserved, 0) / 200;
    expect(512 / mean).toBeLessThan(5);
    await annotate(`the pool holds ${(512 / mean).toFixed(1)} average jobs`);
  });

  test("a job that needs the whole pool is not starved by a stream of small ones", async () => {
    let [large, smallOnes] = [undefined, 0];
    const crowd = Array.from({ length: 8 }, async () => {
      while (!large && smallOnes < 2000) await engine.current.run(job(20, 20, smallOnes++));
    });
    large = await engine.current.run(job(500, 12, 499));
    await Promise.all(crowd);
    expect(large.status).toBe("completed");
    expect(smallOnes).toBeLessThan(200);
  });

  test.each([
    ["before it is sent", (cancel) => cancel()],
    ["while it waits", (cancel) => ({ blocker: { onChunk: cancel } })],
    ["in prefill", (cancel) => ({ own: { onAdmitted: cancel } })],
    ["in decode", (cancel) => ({ own: { onChunk: cancel } })],
    [
      "on its last token",
      (cancel) => ({ own: { onChunk: ({ choices }) => choices[0].finish_reason && cancel() } }),
    ],
  ])("a job that is cancelled %s leaves nothing", async (_when, plant) => {
    const controller = new AbortController();
    const { blocker, own } = plant(() => controller.abort()) ?? {};
    const [first, cancelled] = await Promise.all([
      engine.current.run(job(300, 100, 1, { stream: true }), blocker),
      engine.current.run(job(300, 100, 2, { stream: true, n: 2, logprobs: 2 }), {
        ...own,
        signal: controller.signal,
      }),
    ]);
    expect(first.status).toBe("completed");
    expect(cancelled).toMatchObject({ status: "cancelled", memory: { retained_bytes: 0 } });
    expect(cancelled.timings.admittedAt !== undefined).toBe(own !== undefined);
    expect(engine.current.status().stats).toMatchObject(EMPTY);
  });

  test("penalties, a grammar, an adapter, beams and a cancel leave no trace in the next job", async () => {
    const probe = async () =>
      (
        await engine.current.complete({
          prompt: "Hello",
          max_tokens: 24,
          seed: 3,
          logprobs: 3,
          ignore_eos: true,
        })
      ).choices;
    const before = await probe();
    const controller = new AbortController();
    const hello = (fields, options) =>
      engine.current.run(requestOf({ prompt: "Hello", max_tokens: 60, ...fields }), options);
    const outcomes = await Promise.all([
      hello({ repetition_penalty: 3, presence_penalty: 2, frequency_penalty: 2, logit_bias: only([97, 98]) }),
      hello({ response_format: { type: "json_schema", json_schema: { schema: variedSchema(1) } } }),
      hello({ model: "other" }),
      hello({ num_beams: 3 }),
      hello(
        { stream: true, ignore_eos: true },
        { signal: controller.signal, onChunk: () => controller.abort() },
      ),
    ]);
    expect(outcomes.map(({ status }) => status)).toEqual([...Array(4).fill("completed"), "cancelled"]);
    expect(await probe()).toEqual(before);
  });
});

test("a planted KV leak shows in the reply's receipt", async () => {
  const { runner } = await openSupervisor({ faults: { leakKv: 1 } });
  expect((await runner.run(job(40, 4, 1))).memory.retained_bytes).toBeGreaterThan(0);
});

test("a buffer that one job makes grow shows in that job's receipt, and in no other", async () => {
  const { runner } = await openSupervisor({ faults: { growBufferOnToken: 301 } });
  async function retained(token) {
    const { status, memory } = await runner.run(requestOf({ prompt: [token], max_tokens: 1 }));
    expect(status).toBe("completed");
    return memory.retained_bytes;
  }
  expect(await retained(300)).toBe(0);
  expect(await retained(301)).toBeGreaterThan(MIB);
  expect(await retained(302)).toBe(0);
});

test("a job of a sooner priority passes those that wait", async () => {
  const { env, allowSteps } = controlEngines({ steps: 0 });
  const { runner } = await openSupervisor({ slots: 1, env, faults: {} });
  const { reached } = recordEngineJobs();
  const order = [];
  const run = (priority) =>
    runner.run(job(5, 300, priority), { priority, onAdmitted: () => order.push(priority) });
  const running = [run(11)];
  await reached(runner, 1);
  running.push(...[11, 11, 9, 1].map(run));
  await reached(runner, 5);
  allowSteps();
  await Promise.all(running);
  expect(order.filter((priority) => priority < 11)).toEqual([1, 9]);
  expect(order.at(-1)).toBe(11);
});

test("tiny and 200 KB bodies, mixed, leave the engine's heap where it was", async ({ annotate }) => {
  const { runner } = await openSupervisor({ context: 2048, kvTokens: 4096 });
  const held = () => readProcessMemory(runner.status().enginePid).rssAnonBytes;
  const round = (at) => {
    const stop = Array.from({ length: 16 }, (_, index) => `${index}`.repeat(1 + ((at * 97) % 500)));
    const contents = ["Hi", "word ".repeat(40_000), "word ".repeat(at % 100), "é".repeat(100_000)];
    return Promise.all(
      contents.map((content) => runner.run(requestOf({ messages: user(content), max_tokens: 2, stop }))),
    );
  };
  for (let at = 0; at < 10; at++) await round(at);
  const before = held();
  for (let at = 10; at < 60; at++) {
    expect((await round(at)).map(({ status }) => status)).toEqual([
      "completed",
      "failed",
      "completed",
      "failed",
    ]);
  }
  await annotate(`grew by ${((held() - before) / MIB).toFixed(2)} MiB`);
  expect(held() - before).toBeLessThanOrEqual(2 * MIB);
});

test("after short jobs, random lengths and crowds stay at the rehearsal's level", async ({ annotate }) => {
  const { runner } = await openSupervisor({ slots: 16, context: 1024, kvTokens: 4096 });
  const held = () => readProcessMemory(runner.status().enginePid).rssAnonBytes;
  const rehearsed = held();
  for (let at = 0; at < 20; at++) await runner.run(job(3, 2, at));
  const size = fc.tuple(fc.integer({ min: 1, max: 1000 }), fc.integer({ min: 0, max: 24 }), fc.nat(499));
  for (const crowd of fc.sample(fc.array(size, { maxLength: 20, size: "max" }), {
    seed: 1,
    numRuns: 12,
    unbiased: true,
  })) {
    const outcomes = await Promise.all(crowd.map((sizes) => runner.run(job(...sizes))));
    expect(outcomes.filter(({ status }) => status !== "completed")).toEqual([]);
  }
  await annotate(`grew by ${((held() - rehearsed) / MIB).toFixed(2)} MiB`);
  expect(held() - rehearsed).toBeLessThanOrEqual(2 * MIB);
});

test("opening, generating and closing 50 times ends within 8 MiB of the first close", async ({
  annotate,
}) => {
  const model = await generatedModel({ name: "broad", width: 512, heads: 8, type: "Q8_0" });
  const { readings, growth, nativeGrowth, leastReturned } = await openAndClose(model, 50);
  await annotate(
    `grew by ${(growth / MIB).toFixed(1)} MiB; each close gave back ${(leastReturned / MIB).toFixed(1)} MiB or more`,
  );
  expect(readings).toHaveLength(50);
  expect(leastReturned).toBeGreaterThan(16 * MIB);
  expect(growth).toBeLessThanOrEqual(8 * MIB);
  expect(nativeGrowth).toBeLessThanOrEqual(2 * MIB);
});
