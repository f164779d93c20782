// The judges of the soak and the chaos run, on made-up histories. Each kind of failure must be seen.
import { randomUUID } from "node:crypto";
import { describe, expect, onTestFinished, test } from "vitest";
import { Ledger } from "../../bench/chaos/ledger.js";
import { Coverage } from "../../bench/soak/coverage.js";
import { bytesHeldBy } from "../../bench/soak/plateau.js";
import { failuresOf, heavyFailuresOf, limitsOf, MIB } from "../../bench/soak/verdict.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { servePlan } from "../../dist/protocol/process-plan.js";
import { EMPTY_RECEIPT } from "../../dist/protocol/receipt.js";
import { signedHeaders } from "../../dist/webhook/signing.js";
import { times } from "../support/heavy.js";
import { WEBHOOK_SECRET } from "../support/receiver.js";
import { startRedis } from "../support/redis.js";

describe("the soak", () => {
  function judge(name, mibAt) {
    const jobs = Array.from({ length: 2001 }, (_, index) => index * 10);
    const samples = jobs.map((job) => ({ job, [name]: (100 + mibAt(job)) * MIB }));
    return failuresOf({ samples, problems: [], surprises: [] }, { from: 2000, jobs: 20_000 });
  }

  test.each([
    ["a warm-up", "engine", (job) => Math.min(job, 1400) / 10],
    ["a Redis that holds more as the jobs come faster", "Redis", (job) => job / 1024],
    ["lone spikes", "engine", (job) => (job % 100 === 0 ? 50 : 0)],
  ])("passes %s", (_, name, mibAt) => expect(judge(name, mibAt)).toEqual([]));

  test.each([
    ["128 bytes a job", "engine", (job) => (job * 128) / MIB],
    ["a rise that falls back", "engine", (job) => (job > 9000 && job < 11_000 ? 3 : 0)],
    ["1 KiB a job", "API and worker", (job) => job / 1024],
  ])("fails %s", (_, name, mibAt) => {
    expect(judge(name, mibAt)).toEqual([expect.stringContaining(`Growth of ${name}`)]);
  });

  test("fails a run for each feature that no answer showed", () => {
    const coverage = new Coverage();
    const judgeCounts = () =>
      failuresOf({ samples: [{ job: 0 }], coverage: coverage.counts, problems: [], surprises: [] }, {});
    const turn = (cached_tokens) => ({
      result: { usage: { prompt_tokens: 100, prompt_tokens_details: { cached_tokens } } },
      memory: EMPTY_RECEIPT,
    });
    coverage.addReceipt(EMPTY_RECEIPT);
    coverage.addTurns(turn(0), turn(3));
    expect(judgeCounts()).toHaveLength(Object.keys(coverage.counts).length);
    coverage.addTurns(turn(0), turn(100));
    expect(judgeCounts()).not.toContain("There were no turns that found their prefix.");
  });

  test.each([
    ["keys", (redis, text) => redis.set(randomUUID(), text)],
    ["members of one key", (redis, text) => redis.zadd("index", 0, text)],
    ["scripts", (redis, text) => redis.eval(`-- ${text}`, 0)],
  ])("fails %s that stay in Redis", async (_, leak) => {
    const redis = await startRedis();
    onTestFinished(redis.stop);
    const start = await bytesHeldBy(redis.client);
    const failures = async () => {
      const atRest = { "Redis at rest": { start, last: await bytesHeldBy(redis.client) } };
      return failuresOf({ samples: [{ job: 0 }], atRest, problems: [], surprises: [] }, {});
    };
    expect(await failures()).toEqual([]);
    await times(400, (index) => leak(redis.client, String(index).padEnd(6000)));
    expect(await failures()).toEqual([expect.stringContaining("Growth of Redis at rest")]);
  });
});

describe("the heavy mix", () => {
  const sizes = { limits: DEFAULT_LIMITS, maxConnections: 100, maxStoredBytes: 64 * MIB };
  const plan = { ceiling_bytes: 100 * MIB, ...servePlan(100 * MIB, sizes) };
  const peaks = { "API and worker": 200 * MIB, engine: 90 * MIB, Redis: 30 * MIB, all: 320 * MIB };
  function judge({ more, everything, bystander, coverage }) {
    const phase = (change) => ({ peak: { ...peaks, ...change }, limits: limitsOf(plan) });
    const phases = {
      readers: phase(),
      "ten times the readers": phase(more),
      everything: phase(everything),
    };
    return heavyFailuresOf({
      coverage,
      readers: 20,
      phases,
      bystanders: [{ jobs: 1, faults: [], ...bystander }],
      problems: [],
    });
  }

  test("passes peaks inside the plan", () => expect(judge({})).toEqual([]));

  test.each([
    [{ everything: { all: plan.serve_bytes + 1 } }, "Peak of all"],
    [{ everything: { Redis: plan.redis.total_bytes + 1 } }, "Peak of Redis"],
    [{ more: { all: peaks.all + (180 * MIB) / 2 } }, "Ten times the readers"],
    [{ bystander: { faults: ["/readyz: 503"] } }, "503"],
    [{ bystander: { jobs: 0 } }, "no job"],
    [{ coverage: { "pictures encoded": 0 } }, "no pictures"],
  ])("fails %j", (change, failure) => expect(judge(change)).toEqual([expect.stringContaining(failure)]));
});

describe("the chaos run", () => {
  const JOB = { id: "a", status: "completed", result: "one", error: null };
  function callFor(data, id = "evt_a") {
    const body = JSON.stringify({ data });
    return { body, headers: signedHeaders([WEBHOOK_SECRET], id, body) };
  }

  function judge({ jobs = [JOB, JOB], calls = [callFor(JOB), callFor(JOB)], taken = true }) {
    const ledger = new Ledger(WEBHOOK_SECRET);
    ledger.accepted.add(JOB.id);
    for (const job of jobs) ledger.sawJob(job);
    for (const call of calls) ledger.sawCall(call, taken);
    return ledger.problems();
  }

  test("passes a repeated delivery", () => expect(judge({})).toEqual([]));

  test("reports usage that is not the sum of the replies, and a row with no answer", () => {
    const usage = { prompt_tokens: 4, prompt_tokens_details: { cached_tokens: 1 }, completion_tokens: 9 };
    const day = {
      date: "2026-01-01",
      model: "m",
      requests: 1,
      input_tokens: 4,
      cached_tokens: 1,
      output_tokens: 9,
    };
    const problemsOf = (rows, days) => {
      const ledger = new Ledger(WEBHOOK_SECRET);
      ledger.acceptBatch("b");
      ledger.sawRows("b", [{ status_code: 200, body: { model: "m", usage } }], rows);
      ledger.sawUsage(days);
      return ledger.problems();
    };
    expect(problemsOf(1, [day])).toEqual([]);
    expect(problemsOf(1, [day, day])).toEqual([expect.stringContaining("not the sum")]);
    expect(problemsOf(2, [day])).toEqual([expect.stringContaining("1 answers for 2 rows")]);
  });

  test("reports a file that is lost, changed or made twice", () => {
    const ledger = new Ledger(WEBHOOK_SECRET);
    for (const id of ["kept", "changed", "lost"]) ledger.acceptFile(id, "digest");
    for (const id of ["kept", "twice"]) ledger.sawFile(id, "digest");
    ledger.sawFile("changed", "another");
    expect(ledger.problems()).toEqual([
      "twice is a second one for its idempotency key.",
      "changed has changed.",
      "lost was accepted, and is in no list.",
    ]);
  });

  test.each([
    ["changed after it was completed", { jobs: [JOB, { ...JOB, result: "two" }] }],
    ["never reached a final state", { jobs: [{ ...JOB, status: "in_progress" }] }],
    ["got no webhook", { taken: false }],
    ["two different events", { calls: [callFor(JOB), callFor(JOB, "evt_b")] }],
    ["does not match the job", { calls: [callFor({ ...JOB, result: "two" })] }],
    ["did not verify", { calls: [{ ...callFor(JOB), body: JSON.stringify({ data: JOB }, null, 1) }] }],
    ["a second job", { calls: [callFor(JOB), callFor({ ...JOB, id: "b" })] }],
  ])("reports: %s", (problem, history) => {
    expect(judge(history)).toEqual([expect.stringContaining(problem)]);
  });
});
