// How several models share a budget: their allowances, and a seeded simulation of their turns.
import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { allowancesFor } from "../../dist/plan/allowances.js";
import { Residency } from "../../dist/runner/supervisor/residency.js";
import { Dice } from "../support/dice.js";

const MIB = 2 ** 20;
const LOAD_MS = 1000;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const sum = (values) => values.reduce((a, b) => a + b, 0);

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test("each model gets what it needs, and the residents always leave room for any other", () => {
  const model = fc.tuple(fc.integer({ min: 100, max: 2000 }), fc.nat(3000));
  const holds = (budgetMib, models) => {
    const budget = [budgetMib * MIB];
    const demands = models.map(([least, more]) => ({
      budget,
      least: [least * MIB],
      wanted: [Math.min(budgetMib, least + more) * MIB],
    }));
    const { bytes, resident } = allowancesFor(demands);
    const kept = sum(bytes.filter((_, at) => resident[at]).flat());
    for (const [at, [own]] of bytes.entries()) {
      expect(own).toBeGreaterThanOrEqual(demands[at].least[0]);
      expect(kept + (resident[at] ? 0 : own)).toBeLessThanOrEqual(budget[0]);
    }
    expect(resident.every(Boolean)).toBe(sum(models.map(([least]) => least)) <= budgetMib);
  };
  fc.assert(
    fc.property(fc.integer({ min: 2000, max: 6000 }), fc.array(model, { minLength: 2, maxLength: 5 }), holds),
    { seed: 17, numRuns: 500 },
  );
});

/** `run` is one job. It fails the test if loading its model would pass the budget. */
function simulate(budget, sizes) {
  const residency = new Residency([budget]);
  const loaded = new Set();
  const loads = [];
  const tenancies = sizes.map((bytes, model) =>
    residency.join({
      bytes: [bytes],
      loadMs: () => LOAD_MS,
      unload: () => sleep(50).then(() => loaded.delete(model)),
    }),
  );
  async function run(model, workMs, signal) {
    const room = await tenancies[model].use(signal);
    if (!room) return;
    if (!loaded.has(model)) {
      loads.push(model);
      expect(sum([...loaded.add(model)].map((each) => sizes[each]))).toBeLessThanOrEqual(budget);
      await sleep(LOAD_MS);
    }
    await sleep(workMs);
    expect(loaded.has(model)).toBe(true);
    room[Symbol.dispose]();
  }
  return { run, loads, loaded };
}

async function settled(work) {
  await Promise.all([work, vi.runAllTimersAsync()]);
}

test("under any traffic and cancels, every job ends and the budget holds", async () => {
  for (let seed = 0; seed < 40; seed++) {
    const dice = new Dice(seed);
    const { run } = simulate(
      10,
      Array.from({ length: 4 }, () => dice.int(1, 10)),
    );
    const jobs = Array.from({ length: 80 }, async () => {
      const cancel = new AbortController();
      if (dice.int(0, 4) === 0) setTimeout(() => cancel.abort(), dice.int(0, 90_000));
      await sleep(dice.int(0, 60_000));
      await run(dice.int(0, 3), dice.int(1, 5000), cancel.signal);
    });
    await settled(Promise.all(jobs));
  }
});

test("two models that are never idle take turns, and neither starves", async () => {
  const { run, loads } = simulate(10, [8, 8]);
  const done = [0, 0];
  const until = Date.now() + 300_000;
  const stream = async (model) => {
    for (; Date.now() < until; done[model]++) await run(model, 100);
  };
  await settled(Promise.all([0, 0, 1, 1].map(stream)));
  expect(loads.length).toBeLessThanOrEqual(22);
  expect(done[0] / sum(done)).toBeCloseTo(0.5, 1);
});

test("the model that has been idle longest gives way, unless that would not help", async () => {
  const inOrder = async ({ run, loaded }, models) => {
    for (const model of models) await settled(run(model, 10));
    return [...loaded].sort();
  };
  expect(await inOrder(simulate(10, [5, 5, 5]), [0, 1, 0, 2])).toEqual([0, 2]);
  expect(await inOrder(simulate(10, [1, 8, 8]), [0, 1, 2])).toEqual([0, 2]);
});
