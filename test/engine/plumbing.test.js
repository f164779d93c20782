// Seeded properties of the small parsers and allocators on the TypeScript side of the engine.
import fc from "fast-check";
import { expect, test } from "vitest";
import { encodeFrame, FrameReader } from "../../dist/addon/channel.js";
import { STRETCH_LENGTH, stretches } from "../../dist/engine/text-cuts.js";
import { fitShape } from "../../dist/plan/plan.js";
import { formatBytes, parseBytes, parseMilliseconds } from "../../dist/protocol/units.js";
import { Gate } from "../../dist/system/gate.js";

const SEEDED = { seed: 1, numRuns: 200 };

test("frames come back whole, however their bytes are cut", () => {
  const messages = fc.array(fc.record({ id: fc.nat(), text: fc.string({ unit: "grapheme" }) }));
  const property = fc.property(messages, fc.infiniteStream(fc.integer({ min: 1, max: 20 })), (sent, cuts) => {
    const bytes = Buffer.concat(sent.map(encodeFrame));
    const reader = new FrameReader();
    const received = [];
    for (let at = 0, length; at < bytes.length; at += length) {
      length = cuts.next().value;
      received.push(...reader.read(bytes.subarray(at, at + length)));
    }
    expect(received).toEqual(sent);
  });
  fc.assert(property, SEEDED);
});

test("a gate lets callers in by turn, within its bytes, and forgets those that give up", async () => {
  const callers = fc.array(fc.record({ bytes: fc.integer({ min: 1, max: 120 }), givesUp: fc.boolean() }));
  const property = fc.asyncProperty(callers, fc.scheduler(), async (all, scheduler) => {
    const gate = new Gate(100);
    const inside = new Set();
    const entered = [];
    const passes = all.map((caller, index) => {
      const leaving = new AbortController();
      if (caller.givesUp) scheduler.schedule(Promise.resolve()).then(() => leaving.abort());
      const visit = async () => {
        entered.push(index);
        inside.add(caller);
        const bytes = [...inside].reduce((sum, each) => sum + each.bytes, 0);
        expect(inside.size === 1 || bytes <= 100).toBe(true);
        await scheduler.schedule(Promise.resolve());
        inside.delete(caller);
      };
      return gate.pass(caller.bytes, visit, leaving.signal);
    });
    await scheduler.waitFor(Promise.all(passes));
    expect(entered).toEqual(entered.toSorted((a, b) => a - b));
    for (const [index, caller] of all.entries()) if (!caller.givesUp) expect(entered).toContain(index);
    expect(gate.idle).toBe(true);
  });
  await fc.assert(property, SEEDED);
});

test("text is cut into bounded stretches that spell it, never inside a character", () => {
  const run = fc.tuple(fc.constantFrom("a", " word", "😀", "漢字。", " ", "\n"), fc.nat(5000));
  const property = fc.property(fc.array(run, { maxLength: 5 }), fc.boolean(), (runs, atSpacesOnly) => {
    const text = runs.map(([unit, count]) => unit.repeat(count)).join("");
    const parts = [...stretches(text, atSpacesOnly)];
    expect(parts.join("")).toBe(text);
    expect(parts.every((part) => part.length <= STRETCH_LENGTH && part.isWellFormed())).toBe(true);
  });
  fc.assert(property, SEEDED);
});

test("the pool is the largest that fits every device, or else the plan is refused", async () => {
  const device = fc.record({ fixed: fc.nat(9000), perToken: fc.nat(3), budgetBytes: fc.nat(30_000) });
  const property = fc.asyncProperty(fc.array(device, { minLength: 1, maxLength: 3 }), async (budgets) => {
    const fits = (tokens) => budgets.every((p) => p.fixed + p.perToken * tokens <= p.budgetBytes);
    const largest = Array.from({ length: 32 }, (_, blocks) => 256 * (blocks + 1)).findLast(fits);
    const fitted = fitShape({
      budgets,
      wanted: { slots: 8, context: 1024, kvTokens: 8192, stepTokens: 64 },
      fixed: { slots: true },
      measure: async ({ kvTokens }) =>
        budgets.map((p) => ({ weights_bytes: p.fixed, kv_bytes: p.perToken * kvTokens })),
    });
    if (largest) expect(await fitted).toMatchObject({ kvTokens: largest, context: Math.min(1024, largest) });
    else await expect(fitted).rejects.toThrow(/over its budget/);
  });
  await fc.assert(property, SEEDED);
});

test("the slots give way to one job of the whole context, and the pool gets what their states leave", async () => {
  const costs = fc.record({ perSlot: fc.integer({ min: 1, max: 900 }), budgetBytes: fc.nat(20_000) });
  const property = fc.asyncProperty(costs, async ({ perSlot, budgetBytes }) => {
    const fitted = fitShape({
      budgets: [{ budgetBytes }],
      wanted: { slots: 16, context: 1024, kvTokens: 16_384, stepTokens: 64 },
      fixed: {},
      measure: async ({ slots, kvTokens }) => [{ state_bytes: perSlot * slots, kv_bytes: kvTokens }],
    });
    const slots = Math.max(1, Math.min(16, Math.floor((budgetBytes - 1024) / perSlot)));
    const kvTokens = Math.min(slots * 1024, 256 * Math.floor((budgetBytes - perSlot * slots) / 256));
    if (kvTokens > 0) expect(await fitted).toMatchObject({ slots, kvTokens });
    else await expect(fitted).rejects.toThrow(/of states/);
  });
  await fc.assert(property, SEEDED);
});

test("a size reads back as it was printed, and other text is a safe integer or a refusal", () => {
  const printed = fc.property(fc.nat(), fc.nat(1000), (a, b) => {
    expect(Math.abs(parseBytes(formatBytes(a * b)) - a * b)).toBeLessThanOrEqual(0.05 * a * b);
  });
  fc.assert(printed, SEEDED);
  const text = fc.string({ unit: fc.constantFrom(..."0199.-e sgmib", "constructor") });
  const arbitrary = fc.property(text, fc.constantFrom(parseBytes, parseMilliseconds), (given, parse) => {
    let value;
    try {
      value = parse(given);
    } catch (error) {
      return error.message.includes(`"${given}" is not a`);
    }
    return Number.isSafeInteger(value) && value >= 0;
  });
  fc.assert(arbitrary, SEEDED);
  expect(["512MiB", "6GB", "1.5 kb"].map(parseBytes)).toEqual([2 ** 29, 6e9, 1500]);
  expect(["30s", "5m", "4d"].map(parseMilliseconds)).toEqual([30_000, 300_000, 345_600_000]);
});
