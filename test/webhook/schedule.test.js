// When deliveries are tried: the retry schedule, and each receiver's share of the sender.
import { Command } from "commander";
import { describe, expect, test } from "vitest";
import { addWebhookFlags, webhookOptionsFrom } from "../../dist/webhook/flags.js";
import { Lanes } from "../../dist/webhook/lanes.js";
import { nextAttemptAt } from "../../dist/webhook/retry.js";

const DAY_MS = 86_400_000;
const optionsOf = (...args) =>
  webhookOptionsFrom(addWebhookFlags(new Command()).parse(args, { from: "user" }).opts());

describe("retries", () => {
  const failed = { statusCode: 503, failure: "bad_status" };
  const state = { scheduleMs: [1000, 5000], attempts: 1, now: 0, expiresAt: DAY_MS };
  const next = (answer, change, jitter = 0) =>
    nextAttemptAt({ ...failed, ...answer }, { ...state, ...change }, () => jitter);

  test("follow the schedule, with jitter that only lengthens a wait", () => {
    expect([1, 2, 3].map((attempts) => next({}, { attempts }))).toEqual([1000, 5000, null]);
    expect(next({}, {}, 0.5)).toBe(1050);
  });

  test.each([
    ["120", 120_000],
    [new Date(60_000).toUTCString(), 60_000],
    ["0", 1000],
    ["soon", 1000],
    ["9".repeat(400), null],
  ])("heed Retry-After %#", (retryAfter, expected) => {
    expect(next({ retryAfter })).toBe(expected);
  });

  test("stop on success, on 410, and when the job will be gone", () => {
    expect(next({ statusCode: 204, failure: null })).toBeNull();
    expect(next({ statusCode: 410 })).toBeNull();
    expect(next({}, { expiresAt: 999 })).toBeNull();
  });

  test("last about three days by default, within the default retention", () => {
    const { scheduleMs } = optionsOf();
    const days = (jitter) =>
      scheduleMs.reduce(
        (now, _, index) => next({}, { scheduleMs, attempts: index + 1, now, expiresAt: 4 * DAY_MS }, jitter),
        0,
      ) / DAY_MS;
    expect(days(0)).toBeGreaterThan(3);
    expect(days(1)).toBeLessThan(3.5);
  });
});

test("a bad secret is refused without being printed", () => {
  expect(() => optionsOf("--webhook-secret", "hunter2")).toThrow(/^--webhook-secret must be(?!.*hunter2)/);
});

describe("lanes", () => {
  const fill = (lanes, origin) => Array.from({ length: 50 }, () => lanes.enter(origin));
  const admitted = (turns) => turns.filter((turn) => turn.leave);

  test("a receiver earns lanes by answering, and keeps one after a timeout", () => {
    const lanes = new Lanes(() => 0);
    const widths = [false, false, false, false, true, false].map((timedOut) => {
      const turns = admitted(fill(lanes, "a"));
      for (const turn of turns) turn.leave(timedOut);
      return turns.length;
    });
    expect(widths).toEqual([2, 4, 8, 16, 16, 1]);
  });

  test("the line for a slow receiver comes back one by one, and holds up no other", () => {
    let now = 0;
    const lanes = new Lanes(() => now);
    const slow = lanes.enter("slow");
    now = 1000;
    slow.leave(true);
    const times = fill(lanes, "slow").flatMap((turn) => turn.comeBackAt ?? []);
    expect(times.slice(1).map((at, index) => at - times[index])).toEqual(Array(48).fill(1000));
    expect(admitted([lanes.enter("other")])).toHaveLength(1);
  });
});
