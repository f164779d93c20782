// What must hold of the addon on any device. The CPU runs these tests, and so does the software Vulkan device.
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { tinyAdapter, tinyModel } from "../support/models.js";
import { openSession, randomTokens, runJob } from "./sessions.js";

const SHAPE = { slots: 4, context: 128, kvTokens: 256, stepTokens: 32 };
const SCORING = { maxTokens: 0, promptLogprobs: 0 };

async function load(gpus) {
  // glibc then overwrites what is freed, so a driver that reads a freed buffer crashes at once.
  vi.stubEnv("MALLOC_PERTURB_", "165");
  const files = { modelPath: await tinyModel(), adapterPaths: [await tinyAdapter()] };
  const session = await openSession({ ...files, ...SHAPE, gpus });
  return { session, plan: await session.load() };
}

const meanGap = (a, b) => a.reduce((sum, value, at) => sum + Math.abs(value - b[at]), 0) / a.length;

/** Adds the tests to the current suite. With no `gpus`, they run on the tests' own device. */
export function testDevice(gpus) {
  let reference, session, plan;
  beforeAll(async () => {
    reference = (await load(0)).session;
    ({ session, plan } = await load(gpus));
  });
  afterAll(() => Promise.all([reference.close(), session.close()]));

  test("weights and KV are where the plan has them", async () => {
    const { devices } = await session.stats();
    expect(devices).toHaveLength(gpus);
    expect(plan.kv_bytes > 0).toBe(gpus === 0);
    for (const [index, planned] of plan.devices.entries()) {
      expect(planned.weights_bytes).toBeGreaterThan(0);
      expect(devices[index].bufferBytes).toBeGreaterThan(planned.weights_bytes + planned.kv_bytes);
      expect(devices[index].bufferBytes).toBeLessThanOrEqual(planned.ceiling_bytes);
    }
  });

  test("prompts that run together score as each does alone on the CPU, with and without an adapter", async () => {
    const jobs = [null, 0, null, 0].map((adapter, index) => [
      randomTokens(index >> 1, 50),
      { ...SCORING, adapter },
    ]);
    const together = await Promise.all(jobs.map((job) => runJob(session, ...job)));
    for (const [index, job] of jobs.entries()) {
      const { scores } = await runJob(reference, ...job);
      expect(together[index].scores).toHaveLength(49);
      expect(meanGap(together[index].scores, scores)).toBeLessThan(0.02);
    }
    expect(meanGap(together[0].scores, together[1].scores)).toBeGreaterThan(0.1);
  });

  test("switching adapters changes no score and no buffer", async () => {
    const buffers = async () => (await session.stats()).devices.map((device) => device.bufferBytes);
    const before = await buffers();
    const scores = [];
    for (let job = 0; job < 6; job++) {
      const adapter = job % 2 === 0 ? 0 : null;
      scores.push((await runJob(session, randomTokens(3, 20), { ...SCORING, adapter })).scores);
      expect(scores[job]).toEqual(scores[job % 2]);
      expect(await buffers()).toEqual(before);
    }
    expect(meanGap(scores[0], scores[1])).toBeGreaterThan(0.1);
  });

  test("jobs that arrive together compute their prefix once", async () => {
    const prefix = randomTokens(7, 100);
    const jobs = [1, 2, 3, 4].map((last) => {
      // Long enough for the job before to have ended, had the engine got it.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
      return runJob(session, [...prefix, last]);
    });
    const ends = await Promise.all(jobs);
    expect(ends.map((end) => end.kvTokensShared)).toEqual([0, 100, 100, 100]);
    expect(ends.map((end) => end.kvTokensPeak)).toEqual([108, 8, 8, 8]);
  });

  test("a seed repeats its choices, which differ from each other", async () => {
    const sampled = { choices: 3, sampling: { temperature: 1, topP: 0.95, seed: 5 } };
    const { answers } = await runJob(session, randomTokens(8, 10), sampled);
    expect(new Set(answers.map(String)).size).toBe(3);
    expect((await runJob(session, randomTokens(8, 10), sampled)).answers).toEqual(answers);
  });

  test("more work than the pool holds, with beams and cancels, ends with nothing held", async () => {
    const ends = await Promise.all(
      Array.from({ length: 12 }, (_, index) => {
        const prompt = randomTokens(index, 20 + 5 * index);
        if (index % 3 > 0) return runJob(session, prompt, { beams: index % 3 });
        const cancel = new AbortController();
        return runJob(
          session,
          prompt,
          { maxTokens: 60 },
          { signal: cancel.signal, onProgress: () => cancel.abort() },
        );
      }),
    );
    for (const [index, end] of ends.entries()) {
      expect(index % 3 > 0 ? ["completed"] : ["cancelled", "completed"]).toContain(end.ending);
      expect(end.retainedBytes).toBe(0);
      expect(end.kvTokensPeak).toBeLessThanOrEqual(end.kvTokensReserved);
    }
    const nothing = { slotsUsed: 0, kvTokensUsed: 0, scratchBytesUsed: 0, auditFailures: 0 };
    await expect.poll(() => session.stats()).toMatchObject(nothing);
  });
}
