// However many requests arrive together, the event loop does only a little of their work between two of its turns.
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { BODY_CHECKS } from "../../dist/api/body-checks.js";
import { Budget } from "../../dist/grammar/refusals.js";
import { acceptRequest } from "../../dist/operations/accept.js";
import { DEFAULT_LIMITS as limits } from "../../dist/protocol/limits.js";
import { inTurn } from "../../dist/system/loop-turns.js";
import { defineTask, TooHeavy } from "../../dist/system/side-thread.js";
import { CHAT, chat, costlySchema, times } from "../support/heavy.js";
import { fillTurn } from "./side-tasks.js";

/** Calls `onTurn` once in each turn of the event loop, until `work` settles. */
async function watchingTurns(onTurn, work) {
  let settled = false;
  const watching = (async () => {
    while (!settled) await setImmediate().then(onTurn);
  })();
  try {
    return await work();
  } finally {
    settled = true;
    await watching;
  }
}

const withSchema = (schema) =>
  chat({ response_format: { type: "json_schema", json_schema: { name: "a", schema } } });

test("the loop turns between tasks that each fill a turn", async () => {
  const task = defineTask(new URL("side-tasks.js", import.meta.url).href, fillTurn);
  const log = [];
  await watchingTurns(
    () => log.push("turn"),
    () => times(20, () => task(log)),
  );
  expect(log.filter((entry) => entry === "task")).toHaveLength(20);
  // Only between two immediates is the loop sure to have polled its sockets.
  expect(log.join()).not.toMatch(/task,(turn,)?task/);
});

test("deferred work keeps its order, and a failure is its own", async () => {
  const order = [];
  const work = (index) => {
    order.push(index);
    if (index % 3 === 0) fillTurn([]);
    if (index === 4) throw new Error("Its own.");
    return index;
  };
  const outcomes = await times(8, (index) => inTurn(() => work(index)).catch(({ message }) => message));
  expect(order).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
  expect(outcomes).toEqual([0, 1, 2, 3, "Its own.", 5, 6, 7]);
});

test("of costly schemas that arrive together, a turn takes only the first steps of one", async () => {
  let [steps, most] = [0, 0];
  const { spend } = Budget.prototype;
  vi.spyOn(Budget.prototype, "spend").mockImplementation(function (count, path) {
    steps += count;
    most = Math.max(most, steps);
    spend.call(this, count, path);
  });
  // A step takes a microsecond on this clock.
  let past = 0;
  vi.spyOn(performance, "now").mockImplementation(() => (past + steps) / 1000);
  onTestFinished(() => vi.restoreAllMocks());
  const check = (seed) => {
    const body = {
      bytes: Buffer.from(JSON.stringify(costlySchema(seed))),
      limits,
      extra: { url: CHAT, owner: "a" },
    };
    // The caller has hung up, so the side thread is spared the rest.
    return BODY_CHECKS.call(body, { signal: AbortSignal.abort("aside") }).catch((reason) => reason);
  };
  const onTurn = () => {
    past += steps;
    steps = 0;
  };
  expect(await watchingTurns(onTurn, () => times(8, check))).toEqual(Array(8).fill("aside"));
  expect(most).toBeGreaterThan(0);
  expect(most).toBeLessThan(31_000);
});

test("everyday schemas are compiled in place, and a long enum is not", () => {
  const inPlace = (body) => () => acceptRequest(CHAT, body, limits, "light");
  const parameters = { type: "object", properties: { path: { type: "string" }, limit: { type: "integer" } } };
  const tools = Array.from({ length: 20 }, (_, at) => ({
    type: "function",
    function: { name: `f${at}`, parameters },
  }));
  expect(inPlace(chat({ tools }))).not.toThrow();
  expect(inPlace(withSchema({ type: "string", format: "date-time" }))).not.toThrow();
  expect(inPlace(withSchema({ enum: Array.from({ length: 2500 }, (_, at) => `value${at}`) }))).toThrow(
    TooHeavy,
  );
});
