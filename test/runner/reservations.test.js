// What a runner reserves before a job starts, and what it refuses before it does any work.
import { expect, onTestFinished, test, vi } from "vitest";
import { requestBytes, Session } from "../../dist/engine/session.js";
import { REQUEST_BYTES } from "../../dist/plan/planner.js";
import { openWithoutWeights } from "../../dist/runner/loaded-model.js";
import { Reservation } from "../../dist/runner/reservation.js";
import { openSupervisor, requestOf } from "../support/engines.js";
import { longModel, tokens } from "../support/jobs.js";
import { wideVocabularyModel } from "../support/models.js";
import { until } from "../support/processes.js";

const SMALL = requestOf(tokens(2));

/** Its reply could take 120 MiB, so the budget holds only one. */
function startLarge(runner, options, more) {
  const stop = new AbortController();
  const job = { admitted: false, stop: () => stop.abort() };
  const onAdmitted = () => Object.assign(job, { admitted: true });
  const request = requestOf(tokens(10_000, { logprobs: 20, ...more }));
  return Object.assign(job, {
    outcome: runner.run(request, { signal: stop.signal, onAdmitted, ...options }),
  });
}

const openLong = async () =>
  openSupervisor({ model: await longModel(), context: 16_384, kvTokens: 65_536, slots: 4 });

test("large streams wait for each other's bytes, and small replies pass", async () => {
  const { runner } = await openLong();
  const [first, second, third] = [1, 2, 3].map(() => startLarge(runner, { onChunk() {} }, { stream: true }));
  await until(() => first.admitted);
  expect((await runner.run(SMALL)).status).toBe("completed");
  expect([second.admitted, third.admitted]).toEqual([false, false]);
  for (const job of [second, first]) job.stop();
  await until(() => third.admitted);
  third.stop();
  for (const job of [first, second, third]) expect((await job.outcome).status).toBe("cancelled");
});

test("large replies that do not stream run together, as far as their events fit", async () => {
  const { runner } = await openSupervisor({
    model: await longModel(),
    context: 16_384,
    kvTokens: 131_072,
    slots: 8,
  });
  const jobs = Array.from({ length: 6 }, () => startLarge(runner));
  await until(() => jobs[4].admitted);
  await runner.run(SMALL);
  expect(jobs[5].admitted).toBe(false);
  for (const job of jobs) job.stop();
  for (const job of jobs) expect((await job.outcome).status).toBe("cancelled");
});

test("a reply that fits beside a large stream passes the large streams that wait", async () => {
  const { runner } = await openLong();
  const large = [1, 2, 3].map(() => startLarge(runner, { onChunk() {} }, { stream: true }));
  await until(() => large[0].admitted);
  const medium = requestOf(tokens(100, { logprobs: 20, stream: true }));
  expect((await runner.run(medium, { onChunk() {} })).status).toBe("completed");
  expect(large.map(({ admitted }) => admitted)).toEqual([true, false, false]);
  for (const job of large) job.stop();
  for (const job of large) expect((await job.outcome).status).toBe("cancelled");
});

test("requests whose prompts outweigh the engine's budget all complete, and never overdraw it", async () => {
  const { runner } = await openSupervisor();
  const bytes = { all: 0, inEngine: 0, most: 0 };
  const { submit } = Session.prototype;
  const spy = vi.spyOn(Session.prototype, "submit").mockImplementation(function (job, hooks) {
    bytes.all += requestBytes(job);
    bytes.inEngine += requestBytes(job);
    bytes.most = Math.max(bytes.most, bytes.inEngine);
    return submit.call(this, job, hooks).finally(() => (bytes.inEngine -= requestBytes(job)));
  });
  onTestFinished(() => spy.mockRestore());
  const stop = Array.from({ length: 16 }, (_, at) => `${at % 10}`.repeat(400 + at));
  const request = requestOf(tokens(1, { prompt: Array(300).fill([65]), stop }));
  const outcomes = await Promise.all([1, 2, 3].map(() => runner.run(request)));
  expect(outcomes.map(({ result }) => result.usage.completion_tokens)).toEqual([300, 300, 300]);
  expect(bytes.all).toBeGreaterThan(3 * REQUEST_BYTES);
  expect(bytes.most).toBeLessThanOrEqual(REQUEST_BYTES);
});

test("a finished reply keeps its bytes until its reservation is disposed", async () => {
  const { runner } = await openLong();
  const reservation = new Reservation();
  const stopsAtOnce = { stop: "A", logit_bias: { 65: 100 } };
  expect((await startLarge(runner, { reservation }, stopsAtOnce).outcome).status).toBe("completed");
  const [next, givenUp] = [startLarge(runner, {}, stopsAtOnce), startLarge(runner, {}, stopsAtOnce)];
  await until(() => next.admitted && givenUp.admitted);
  await runner.run(requestOf(tokens(50)));
  givenUp.stop();
  expect((await givenUp.outcome).status).toBe("cancelled");
  expect(await Promise.race([next.outcome, "waits"])).toBe("waits");
  reservation[Symbol.dispose]();
  expect((await next.outcome).status).toBe("completed");
});

test("4 MiB of spaces are refused without being tokenized, and a long run that fits is not refused", async () => {
  const opened = await openWithoutWeights({
    model: await wideVocabularyModel(),
    device: "cpu",
    context: 8192,
  });
  onTestFinished(() => opened.close());
  const tokenize = vi.spyOn(opened.session, "tokenize");
  const spaces = (count) => opened.promptTokens(requestOf({ prompt: " ".repeat(count), max_tokens: 1 }));
  await expect(spaces(4 * 2 ** 20 - 100)).rejects.toMatchObject({ code: "context_length_exceeded" });
  expect(tokenize.mock.calls.length).toBe(0);
  expect((await spaces(65_536))[0].length).toBeLessThan(8192);
});
