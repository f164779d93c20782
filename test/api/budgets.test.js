// The two parts that every process's plan rests on: a budget of bytes, and the side thread.
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { ByteBudget } from "../../dist/system/byte-budget.js";
import { defineTask } from "../../dist/system/side-thread.js";
import { work } from "./side-tasks.js";

const task = defineTask(new URL("side-tasks.js", import.meta.url).href, work);

test("a budget is never overdrawn, and serves everyone who does not give up", async () => {
  const bytes = fc.oneof(fc.integer({ min: 1, max: 30 }), fc.integer({ min: 1, max: 10_000 }));
  const callers = fc.array(fc.record({ bytes, turns: fc.nat(3), givesUp: fc.boolean() }), {
    size: "+2",
    maxLength: 80,
  });
  const property = fc.asyncProperty(callers, async (all) => {
    const budget = new ByteBudget(11_000);
    let used = 0;
    const call = async ({ bytes, turns, givesUp }) => {
      const stop = new AbortController();
      if (givesUp) setImmediate().then(() => stop.abort());
      const share = await budget.reserve(bytes, stop.signal);
      if (!share) return expect(givesUp).toBe(true);
      used += bytes;
      expect(used).toBeLessThanOrEqual(11_000);
      for (let turn = 0; turn < turns; turn++) await setImmediate();
      used -= bytes;
      // The second time gives nothing more back.
      for (let time = 0; time < 2; time++) share[Symbol.dispose]();
    };
    await Promise.all(all.map(call));
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

test("the smallest of the large reservations goes next, and the oldest after eight have passed it", async () => {
  const budget = new ByteBudget(11_000);
  const first = await budget.reserve(10_000);
  const order = [];
  const waiting = [9000, 9000, ...Array(10).fill(6000)].map(async (bytes) => {
    const share = await budget.reserve(bytes);
    order.push(bytes);
    share[Symbol.dispose]();
  });
  first[Symbol.dispose]();
  await Promise.all(waiting);
  expect(order).toEqual([...Array(8).fill(6000), 9000, 6000, 6000, 9000]);
});

test("a task runs in place if it can, and a refusal from the thread keeps its fields", async () => {
  expect([await task("light"), await task("heavy")]).toEqual(["in place", "aside"]);
  await expect(task("refused")).rejects.toMatchObject({ name: "PlateauError", status: 400, param: "field" });
});

test("a task that runs out of memory, or is given up, fails alone", async () => {
  const outcomes = await Promise.allSettled([
    task("endless", { signal: AbortSignal.timeout(500) }),
    task("hungry"),
    task("heavy"),
  ]);
  expect(outcomes).toMatchObject([
    { reason: { name: "TimeoutError" } },
    { reason: { status: 400, code: "request_too_complex" } },
    { value: "aside" },
  ]);
});
