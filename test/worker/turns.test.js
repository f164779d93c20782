// The pure parts of taking turns: a gate's order, a worker's look-ahead, and a batch's pace.
import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Pace } from "../../dist/hosted/pace.js";
import { Gate } from "../../dist/system/gate.js";
import { cutoffsBeside } from "../../dist/worker/look-ahead.js";

describe("a gate", () => {
  /** The order in which these pass a gate for one, when all come while it is taken. */
  async function orderOf(ranks) {
    const gate = new Gate(1);
    const first = await gate.enter(1);
    const order = [];
    const passes = ranks.map((rank, index) => gate.pass(1, async () => order.push(index), undefined, rank));
    first[Symbol.dispose]();
    await Promise.all(passes);
    return order;
  }
  const rank = (owner, priority) => ({ owner, priority });

  test("lets owners take turns, each by priority", async () => {
    const ranks = [rank("a", 5), rank("a", 5), rank("a", 1), rank("a", 5), rank("b", 10), rank("b", 9)];
    expect(await orderOf(ranks)).toEqual([2, 5, 0, 4, 1, 3]);
  });

  test("lets the oldest go after eight sooner ones, unless they are urgent", async () => {
    const behind = async (priority) =>
      (await orderOf([rank("a", 9), ...Array(12).fill(rank("a", priority))])).indexOf(0);
    expect([await behind(1), await behind(-1)]).toEqual([8, 12]);
  });

  test("keeps its headroom for another owner, or a sooner job", async () => {
    const gate = new Gate(100, 20);
    const inside = [];
    const enter = (name, ...args) => gate.enter(10, undefined, rank(...args)).then(() => inside.push(name));
    for (let count = 0; count < 30; count++) void enter("crowd", "a", 5);
    void enter("other", "b", 10);
    void enter("sooner", "a", 1);
    void enter("one too many", "c", 1);
    await setImmediate();
    expect(inside).toEqual([...Array(8).fill("crowd"), "other", "sooner"]);
  });

  test("is never overdrawn, serves everyone who does not give up, and ends idle", async () => {
    const caller = fc.record({
      owner: fc.constantFrom("a", "b", "c"),
      priority: fc.integer({ min: -1, max: 3 }),
      weight: fc.integer({ min: 1, max: 120 }),
      givesUp: fc.boolean(),
    });
    const property = fc.asyncProperty(
      fc.array(caller, { maxLength: 40, size: "max" }),
      fc.scheduler(),
      async (all, scheduler) => {
        const gate = new Gate(100, 25);
        const inside = new Set();
        const visit = async (caller) => {
          await scheduler.schedule(Promise.resolve());
          const leaving = new AbortController();
          if (caller.givesUp) scheduler.schedule(Promise.resolve()).then(() => leaving.abort());
          const share = await gate.enter(caller.weight, leaving.signal, caller);
          if (!share) return expect(caller.givesUp).toBe(true);
          inside.add(caller);
          expect(inside.size === 1 || [...inside].reduce((sum, { weight }) => sum + weight, 0) <= 100).toBe(
            true,
          );
          await scheduler.schedule(Promise.resolve());
          inside.delete(caller);
          share[Symbol.dispose]();
        };
        await scheduler.waitFor(Promise.all(all.map(visit)));
        expect(gate.idle).toBe(true);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

describe("a worker's look-ahead", () => {
  const MOST = { items: 4, bytes: 1000 };
  const held = (count, owner, priority, more) =>
    Array(count).fill({ owner, entry: { priority }, waiting: true, bytes: 1, ...more });
  const cutoffsOf = (...groups) => {
    const cutoffs = cutoffsBeside(groups.flat(), MOST);
    return cutoffs && Object.fromEntries(cutoffs);
  };

  test("is full for an owner from the priority at which enough of its jobs wait", () => {
    expect(cutoffsOf(held(3, "a", 5), held(9, "a", 5, { waiting: false }))).toEqual({});
    expect(cutoffsOf(held(4, "a", 10), held(3, "b", 1))).toEqual({ a: 10 });
    expect(cutoffsOf(held(4, "a", 10), held(2, "a", 3), held(2, "a", 1))).toEqual({ a: 3 });
  });

  test("keeps a quarter of its bytes from any one owner, and takes nothing past all of them", () => {
    const running = (owner, bytes) => held(1, owner, 5, { waiting: false, bytes });
    expect(cutoffsOf(running("a", 750))).toEqual({ a: 5 });
    expect(cutoffsOf(running("a", 700), running("b", 300))).toBeUndefined();
  });

  test("is shared out among many owners", () => {
    const owners = [..."abcdefgh"];
    expect(Object.keys(cutoffsOf(...owners.map((owner) => held(2, owner, 5))))).toEqual(owners);
  });
});

test("a batch's end follows the rate of the last two minutes, and moves later while it stands still", () => {
  const pace = new Pace();
  let pending = 100_000;
  pace.record(pending, 0);
  expect(pace.endsAt(pending, 5000)).toBeUndefined();
  for (let second = 1; second <= 600; second++) {
    pending -= second <= 300 ? 100 : 10;
    pace.record(pending, 1000 * second);
  }
  expect(pace.endsAt(pending, 600_000)).toBe(600_000 + 100 * pending);
  expect(pace.endsAt(pending, 720_000)).toBe(720_000 + 200 * pending);
});
