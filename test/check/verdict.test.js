// The checks' verdicts, on faults that are too small, or need too much hardware, to plant in a real engine.
import { describe, expect, test } from "vitest";
import { judgeVectors } from "../../dist/check/embeddings.js";
import { COMPARISONS, judgeLogprobs } from "../../dist/check/logprobs.js";
import { checkCeiling, checkSoak, judgeCeilings } from "../../dist/check/memory.js";
import { checkBatch, passIfTooLarge } from "../../dist/check/speed.js";
import { fitShape } from "../../dist/plan/plan.js";

const reference = Array.from({ length: 300 }, (_, at) => -1 - (at % 7));
const passes = (name, change) =>
  judgeLogprobs([reference.map(change)], [reference], COMPARISONS[name].tolerance).ok;
const shiftWhere = (isShifted, gap) => (logprob, at) => logprob + (isShifted(at) ? gap : 0);

test("rounding passes", () => {
  expect(
    passes(
      "heads of 64",
      shiftWhere(() => true, 0.01),
    ),
  ).toBe(true);
});

test("a small error in the answer alone fails", () => {
  expect(
    passes(
      "heads of 64",
      shiftWhere((at) => at >= 276, 0.1),
    ),
  ).toBe(false);
});

test("one wrong token fails, unless experts could explain it", () => {
  const oneWrong = shiftWhere((at) => at === 32, 2);
  expect(passes("adapter", oneWrong)).toBe(false);
  expect(passes("experts", oneWrong)).toBe(true);
  expect(
    passes(
      "experts",
      shiftWhere((at) => at % 16 === 0, 2),
    ),
  ).toBe(false);
});

test.each([Number.NaN, Number.NEGATIVE_INFINITY])("one logprob of %d fails, even with experts", (value) => {
  expect(
    passes(
      "experts",
      shiftWhere((at) => at === 5, value),
    ),
  ).toBe(false);
});

test.each([
  [[3, 4.01], true],
  [[3, 4.2], false],
  [[3, Number.NaN], false],
  [[3], false],
  [[], false],
])("beside the vector [3, 4], %j passes: %s", (vector, ok) => {
  expect(judgeVectors([[1], vector], [[1], [3, 4]]).ok).toBe(ok);
});

test("the BF16 benchmark is left out where the planner finds no room, and fails on any other error", async () => {
  const shape = { slots: 1, context: 256, kvTokens: 256, stepTokens: 256 };
  const refusal = await fitShape({
    budgets: [{ name: "CUDA0", budgetBytes: 1 }],
    wanted: shape,
    fixed: { slots: true, context: true, kvTokens: true },
    measure: async () => [{ weights_bytes: 2, kv_bytes: 0 }],
  }).catch((error) => error);
  expect(passIfTooLarge(refusal)).toEqual({ ok: true, detail: expect.stringMatching(/^Not run.* on CUDA0/) });
  expect(() => passIfTooLarge(new Error("A job failed"))).toThrow("A job failed");
});

describe("on a simulated GPU", () => {
  const MIB = 2 ** 20;
  const IDLE = {
    jobsRunning: 0,
    jobsWaiting: 0,
    slotsUsed: 0,
    kvTokensUsed: 0,
    scratchBytesUsed: 0,
    auditFailures: 0,
  };
  const devices = [{ name: "CUDA0", ceiling_bytes: 100 * MIB }];
  const plan = { slots: 4, context: 64, kv_tokens: 256, ceiling_bytes: 2 ** 40, devices };

  /** It runs one job at a time. The parent process stands in for its host memory, since that one is idle. */
  function engine({ usedBytes = () => MIB, stats, tokensLost = 0 } = {}) {
    let readings = 0;
    const session = {
      link: { pid: process.ppid },
      stats: async () => ({ ...IDLE, ...stats, devices: [{ usedBytes: usedBytes(readings++) }] }),
      async submit({ maxTokens }, { onProgress }) {
        onProgress({ choice: 0, tokens: new Int32Array(maxTokens - tokensLost), finish: "length" });
        return { ending: "completed", retainedBytes: 0, kvTokensShared: 0 };
      },
    };
    return { session, plan };
  }

  test("a byte over the GPU's ceiling fails", async () => {
    expect(await judgeCeilings(engine({ usedBytes: () => 100 * MIB }))).toMatchObject({ ok: true });
    expect(await judgeCeilings(engine({ usedBytes: () => 100 * MIB + 1 }))).toMatchObject({ ok: false });
  });

  test("a pool that never fills proves nothing", async () => {
    expect(await checkCeiling(engine())).toEqual({
      ok: false,
      detail: expect.stringContaining("too few to tell"),
    });
  });

  test("steady growth on the GPU fails the soak, and one step up does not", async () => {
    expect(await checkSoak(engine({ usedBytes: (round) => round * MIB }))).toMatchObject({ ok: false });
    expect(await checkSoak(engine({ usedBytes: (round) => (round < 4 ? 0 : MIB) }))).toMatchObject({
      ok: true,
    });
  });

  test("a page that stays held fails the soak", async () => {
    expect(await checkSoak(engine({ stats: { kvTokensUsed: 32 } }))).toMatchObject({ ok: false });
  });

  test("a lost token fails the batch", async () => {
    expect(await checkBatch(engine())).toMatchObject({ ok: true });
    expect(await checkBatch(engine({ tokensLost: 1 }))).toMatchObject({ ok: false });
  });
});
