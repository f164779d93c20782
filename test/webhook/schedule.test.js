// When deliveries are tried: the retry schedule, and each receiver's share of the sender.
import { Command } from "commander";
import { describe, expect, test } from "vitest";
import { addWebhookFlags, webhookOptionsFrom } from "../../dist/cli/webhook-flags.js";
import { ReceiverLimiter } from "../../dist/webhook/receiver-limiter.js";
import { nextAttemptAt } from "../../dist/webhook/retry.js";
import { Dice } from "../support/dice.js";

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

describe("the limit for each receiver", () => {
  const fill = (limiter, origin) => Array.from({ length: 50 }, () => limiter.acquire(origin));
  const admitted = (admissions) => admissions.filter((admission) => admission.release);

  test("it rises with each answer, and is 1 after a timeout", () => {
    const limiter = new ReceiverLimiter(() => 0);
    const widths = [false, false, false, false, true, false].map((timedOut) => {
      const admissions = admitted(fill(limiter, "a"));
      for (const admission of admissions) admission.release(timedOut ? "timed-out" : "normal");
      return admissions.length;
    });
    expect(widths).toEqual([2, 4, 8, 16, 16, 1]);
  });

  test("it halves with each sign of overload, down to 1", () => {
    const limiter = new ReceiverLimiter(() => 0);
    for (let answers = 0; answers < 20; answers++) limiter.acquire("a").release("normal");
    limiter.acquire("a").release("overloaded");
    const admissions = admitted(fill(limiter, "a"));
    expect(admissions).toHaveLength(8);
    for (const admission of admissions) admission.release("overloaded");
    expect(admitted(fill(limiter, "a"))).toHaveLength(1);
  });

  test("a backlog that fits in the first second comes back one by one, at the receiver's pace", () => {
    let now = 0;
    const limiter = new ReceiverLimiter(() => now);
    const first = limiter.acquire("a");
    now = 15;
    first.release("timed-out");
    const times = fill(limiter, "a").flatMap((admission) => admission.retryAt ?? []);
    expect(times.slice(1).map((at, index) => at - times[index])).toEqual(Array(48).fill(15));
  });

  /** `count` events for one receiver, all due at once, until each has had an attempt or `endMs` has passed. */
  function simulate(count, attemptAt, endMs) {
    let now = 0;
    const dice = new Dice(1);
    const limiter = new ReceiverLimiter(
      () => now,
      () => dice.int(0, 999) / 1000,
    );
    const run = { limiter, startedAt: [], turnedAway: 0 };
    const agenda = Array.from({ length: count }, () => ({ at: 0, act: arrive }));
    function plan(at, act) {
      agenda.splice(agenda.findLastIndex((step) => step.at <= at) + 1, 0, { at, act });
    }
    function arrive() {
      const admission = limiter.acquire("a");
      if (!admission.release) {
        run.turnedAway++;
        return plan(admission.retryAt, arrive);
      }
      const { ms, timedOut } = attemptAt(now);
      run.startedAt.push(now);
      plan(now + ms, () => admission.release(timedOut ? "timed-out" : "normal"));
    }
    while (agenda[0]?.at <= endMs) {
      now = agenda[0].at;
      agenda.shift().act();
    }
    return run;
  }

  test("one slow moment does not put a healthy receiver's events off for minutes", () => {
    const slowAtFirst = (now) => (now < 4000 ? { ms: 4000, timedOut: true } : { ms: 5, timedOut: false });
    const { startedAt } = simulate(200, slowAtFirst, 20_000);
    expect(startedAt).toHaveLength(200);
  });

  test("the backlog of a receiver that hangs comes back seldom, and holds up no other", () => {
    const { limiter, startedAt, turnedAway } = simulate(
      1000,
      () => ({ ms: 15_000, timedOut: true }),
      3_600_000,
    );
    // An hour has room for 240 attempts, one after another.
    expect(startedAt.length).toBeGreaterThan(200);
    expect(turnedAway / 1000).toBeLessThan(30);
    expect(admitted([limiter.acquire("other")])).toHaveLength(1);
  });

  test("the backlog of a slow receiver that answers keeps it busy", () => {
    const { startedAt, turnedAway } = simulate(2000, () => ({ ms: 1000, timedOut: false }), 3_600_000);
    // Sixteen attempts at a time need 125 s.
    expect(startedAt).toHaveLength(2000);
    expect(startedAt.at(-1)).toBeLessThan(200_000);
    expect(turnedAway / 2000).toBeLessThan(15);
  });
});
