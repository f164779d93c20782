// An engine process that crashes, hangs, fails, leaks or idles, and what becomes of its jobs.
import { copyFileSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Supervisor } from "../../dist/runner/supervisor/supervisor.js";
import { TICK_MS } from "../../dist/runner/supervisor/watchdog.js";
import { scratchFolder } from "../model/scratch.js";
import { only, openSupervisor, requestOf, SMALL } from "../support/engines.js";
import { faultEnv } from "../support/faults.js";
import { generatedModel, tinyModel } from "../support/models.js";
import { isAlive, until } from "../support/processes.js";
import { controlEngines, recordEngineJobs, tickWatchdogs } from "./controls.js";

const POISON = 300;
const HANG_TICKS = 4;
const NO_RESTARTS = { crash: 0, hang: 0, ceiling: 0 };

/** Its answer is all "a", so it never meets the poison. */
const innocent = (max_tokens = 400, fields = {}) =>
  requestOf({ prompt: [1, 2], max_tokens, logit_bias: only([97]), ...fields });
const guilty = requestOf({ prompt: [POISON], max_tokens: 1 });
const textOf = (outcome) => outcome.result?.choices[0].text;

/** A supervisor whose engines take `steps` steps, and whose watchdog ticks, only as the test says. */
async function openControlled({ steps, ...options } = {}) {
  const controls = controlEngines({ steps });
  const hangTimeoutMs = HANG_TICKS * TICK_MS;
  const { runner, errors } = await openSupervisor({
    ...options,
    env: controls.env,
    faults: { ...options.faults },
    hangTimeoutMs,
  });
  /** Waits for the next engine to hang. It must be ended at its deadline, and no sooner. */
  async function timeOutHang() {
    const before = runner.status().restarts.hang;
    const pid = await until(() => controls.hungPids()[before], "an engine to hang");
    await tickWatchdogs([runner], HANG_TICKS);
    expect(errors).toHaveLength(before);
    // The first answer may have shown earlier steps, and the last is seen a tick late.
    for (let late = 0; late < 3 && errors.length === before; late++) await tickWatchdogs([runner]);
    expect(errors[before]).toMatch(/took no step/);
    await until(() => runner.status().restarts.hang > before);
    expect(isAlive(pid)).toBe(false);
  }
  return { runner, errors, timeOutHang, ...controls };
}

test.each([
  ["crashes", { crashOnToken: POISON }, "engine_crashed", { crash: 2 }],
  ["hangs", { hangOnToken: POISON }, "engine_hung", { hang: 2 }],
  ["fails a step of", { failOnToken: POISON }, "engine_error", {}],
])("of four jobs, the one that %s the engine fails alone", async (_what, faults, code, restarts) => {
  const sent = recordEngineJobs();
  const { runner, allowSteps, timeOutHang } = await openControlled({ faults, steps: 0 });
  let streamed = "";
  const watcher = {
    onChunk: ({ choices }) => (streamed += choices[0].text),
    onRestart: () => (streamed = ""),
  };
  // The poison is drawn as an answer, so it comes in the third step at the soonest.
  const late = requestOf({ prompt: Array(300).fill(5), max_tokens: 2, logit_bias: only([POISON]) });
  const jobs = [
    runner.run(innocent(400, { stream: true }), watcher),
    runner.run(innocent()),
    runner.run(late),
    runner.run(innocent()),
  ];
  await sent.reached(runner, 4);
  allowSteps(2);
  await until(() => streamed !== "" && sent.admitted.length === 4);
  allowSteps();
  for (let hangs = restarts.hang ?? 0; hangs > 0; hangs--) await timeOutHang();
  const [first, second, failed, third] = await Promise.all(jobs);

  expect(failed).toMatchObject({ status: "failed", attempts: 2, error: { status: 500, code } });
  for (const outcome of [first, second, third]) {
    expect(outcome).toMatchObject({ status: "completed", attempts: 2, memory: { retained_bytes: 0 } });
    expect(textOf(outcome)).toBe("a".repeat(400));
  }
  expect(streamed).toBe(textOf(first));
  expect(await runner.run(innocent(1))).toMatchObject({ status: "completed", attempts: 1 });
  expect(runner.status()).toMatchObject({ state: "ready", restarts: { ...NO_RESTARTS, ...restarts } });
});

test("two guilty jobs among many that wait fail, and no others", async () => {
  const { runner } = await openSupervisor({ faults: { crashOnToken: POISON } });
  const requests = Array.from({ length: 24 }, (_, at) => (at === 2 || at === 17 ? guilty : innocent(20)));
  const outcomes = await Promise.all(requests.map((request) => runner.run(request)));
  expect(outcomes.map(({ status }) => status)).toEqual(
    requests.map((request) => (request === guilty ? "failed" : "completed")),
  );
});

test("an engine that is killed from outside costs no job, and comes back without one", async () => {
  const { runner, errors, allowSteps } = await openControlled({ steps: 0 });
  const kill = () => process.kill(runner.status().enginePid, "SIGKILL");
  const outcome = await runner.run(innocent(500), { onAdmitted: kill, onRestart: () => allowSteps() });
  expect([textOf(outcome), outcome.attempts]).toEqual(["a".repeat(500), 2]);
  await until(() => runner.status().restarts.crash === 1 && runner.status().state === "ready");
  kill();
  expect(await runner.tokenize("7", false)).toEqual([55]);
  kill();
  await until(() => runner.status().restarts.crash === 3 && runner.status().state === "ready");
  expect(errors[0]).toMatch(/ended on SIGKILL/);
});

test.each([
  ["again while it runs alone completes", 2, { status: "completed", attempts: 3 }],
  ["in three runs alone fails", 4, { error: { code: "engine_crashed" }, attempts: 4 }],
])("a job whose engine is killed %s", async (_what, times, outcome) => {
  // An engine that is to be killed takes one step, so the job cannot end first.
  const { runner, allowSteps } = await openControlled({ steps: 1 });
  let kills = 0;
  const onChunk = () => kills < times && process.kill(runner.status().enginePid, "SIGKILL");
  const onRestart = () => ++kills === times && allowSteps();
  expect(await runner.run(innocent(500, { stream: true }), { onChunk, onRestart })).toMatchObject(outcome);
});

test("a stream whose caller cannot start over is not run again", async () => {
  const { runner } = await openControlled({ steps: 1 });
  const onChunk = () => process.kill(runner.status().enginePid, "SIGKILL");
  expect(await runner.run(innocent(500, { stream: true }), { onChunk })).toMatchObject({
    error: { code: "engine_crashed" },
    attempts: 1,
  });
});

test("a job that is cancelled inside a hung engine is not run again", async () => {
  const { runner, timeOutHang } = await openControlled({ faults: { hangOnToken: POISON } });
  const controller = new AbortController();
  const running = runner.run(guilty, { signal: controller.signal, onAdmitted: () => controller.abort() });
  await until(() => controller.signal.aborted);
  await timeOutHang();
  expect(await running).toMatchObject({ status: "cancelled", attempts: 1 });
});

test("an engine that is idle, or slow but takes steps, is not hung", async () => {
  const { runner, allowSteps } = await openControlled({ steps: 0 });
  await tickWatchdogs([runner], 2 * HANG_TICKS);
  let steps = 0;
  const running = runner.run(innocent(4, { stream: true }), { onChunk: () => steps++ });
  for (const allowed of [1, 2, 3]) {
    allowSteps(allowed);
    await until(() => steps >= allowed);
    await tickWatchdogs([runner], HANG_TICKS - 1);
  }
  allowSteps();
  expect(await running).toMatchObject({ status: "completed", attempts: 1 });
});

test("an engine over its ceiling is drained and restarted, loudly, and no job runs twice", async () => {
  const { runner, errors, allowSteps } = await openControlled({
    faults: { hold100MibOnToken: 301 },
    steps: 1,
  });
  const { enginePid } = runner.status();
  await runner.run(requestOf({ prompt: [301], max_tokens: 1 }));
  // More than the slots, so that some wait in the engine.
  const sent = recordEngineJobs();
  const inside = Array.from({ length: 6 }, () => runner.run(innocent(10)));
  await sent.reached(runner, inside.length);
  await tickWatchdogs([runner], 2);
  expect(errors).toEqual([expect.stringMatching(/holds .* on the host, over its ceiling of/)]);

  const later = runner.run(innocent(10), { onAdmitted: () => expect(isAlive(enginePid)).toBe(false) });
  allowSteps();
  expect(await Promise.all([...inside, later])).toMatchObject(
    Array(7).fill({ status: "completed", attempts: 1 }),
  );
  expect(runner.status().restarts).toEqual({ ...NO_RESTARTS, ceiling: 1 });
});

test("an overshoot is carried into the next plan, so one that repeats does not restart the engine for ever", async () => {
  // Each engine grows by the same amount, once, and by far more than its headroom.
  const { runner, errors } = await openControlled({ faults: { hold100MibOnToken: 301 } });
  const first = runner.status().plan;
  const grow = async () => {
    await runner.run(requestOf({ prompt: [301], max_tokens: 1 }));
    await tickWatchdogs([runner]);
  };
  await grow();
  await until(() => runner.status().restarts.ceiling === 1 && runner.status().state === "ready");
  await grow();
  const { plan, rssBytes } = runner.status();
  expect(rssBytes).toBeGreaterThan(first.ceiling_bytes);
  expect(rssBytes).toBeLessThan(plan.ceiling_bytes);
  expect(plan).toMatchObject({ slots: first.slots, context: first.context, kv_tokens: first.kv_tokens });
  expect(errors).toHaveLength(1);
});

test("logits that are not numbers are a 500 that says so, for that job alone", async () => {
  const { runner } = await openSupervisor({ faults: { nanOnToken: 301 } });
  const spoiled = [{ max_tokens: 4 }, { max_tokens: 0, echo: true, logprobs: 1, prompt: [5, 301, 6] }].map(
    (fields) => runner.run(requestOf({ prompt: [5, 301], ...fields })),
  );
  const others = await Promise.all([10, 20, 30].map((tokens) => runner.run(innocent(tokens))));
  for (const { error } of await Promise.all(spoiled)) {
    expect(error).toMatchObject({
      status: 500,
      message: expect.stringMatching(/logits that are not numbers/),
    });
  }
  expect(others.map(({ status }) => status)).toEqual(Array(3).fill("completed"));
  expect(runner.status().restarts).toEqual(NO_RESTARTS);
});

test("an idle unload leaves no engine process, and the next job loads one", async () => {
  const { runner } = await openSupervisor({ idleUnloadMs: 200 });
  for (let round = 0; round < 2; round++) {
    expect(await runner.run(innocent(3))).toMatchObject({ status: "completed", attempts: 1 });
    const { enginePid } = runner.status();
    expect(isAlive(enginePid)).toBe(true);
    await until(() => runner.status().state === "unloaded");
    expect(isAlive(enginePid)).toBe(false);
    expect(runner.status()).toMatchObject({
      enginePid: null,
      rssBytes: 0,
      stats: null,
      restarts: NO_RESTARTS,
    });
  }
});

test("a job that outlasts the idle time keeps its engine", async () => {
  const { runner } = await openSupervisor({ idleUnloadMs: 1 });
  const outcomes = await Promise.all(Array.from({ length: 12 }, () => runner.run(innocent())));
  expect(outcomes.map(({ status, attempts }) => [status, attempts])).toEqual(
    Array(12).fill(["completed", 1]),
  );
});

/** A supervisor on its own copy of the tiny model, which it has loaded and then unloaded. */
async function unloadedCopy() {
  const model = join(scratchFolder(), "tiny.gguf");
  copyFileSync(await tinyModel(), model);
  const opened = await openSupervisor({ model, idleUnloadMs: 50 });
  await until(() => opened.runner.status().state === "unloaded");
  return { ...opened, model };
}

test("an engine that cannot load again is a 503 with the cause, until it can", async () => {
  const { runner, model } = await unloadedCopy();
  renameSync(model, `${model}.away`);

  const controller = new AbortController();
  const [patient, impatient] = [
    runner.run(innocent(1)),
    runner.run(innocent(1), { signal: controller.signal }),
  ];
  controller.abort();
  expect((await impatient).status).toBe("cancelled");
  const { error } = await patient;
  expect(error).toMatchObject({
    status: 503,
    code: "engine_unavailable",
    message: expect.stringContaining("tiny.gguf"),
  });
  expect(runner.status()).toMatchObject({ state: "unavailable", error: error.message });
  renameSync(`${model}.away`, model);
  await until(() => runner.status().state === "unloaded");
  expect((await runner.run(innocent(1))).status).toBe("completed");
});

test("other weights in the model's file are noticed with no job, and never answer", async () => {
  const { runner, model, errors } = await unloadedCopy();
  const first = readFileSync(model);
  // In place, so that the supervisor never finds the file empty.
  const overwrite = (bytes) => writeFileSync(model, bytes, { flag: "r+" });
  overwrite(first.with(-100, first.at(-100) ^ 1));
  await until(() => runner.status().state === "unavailable");
  expect((await runner.run(innocent(1))).error).toMatchObject({ code: "engine_unavailable" });
  expect(errors).toEqual([expect.stringContaining("tiny.gguf now holds other weights")]);
  overwrite(first);
  await until(() => runner.status().state !== "unavailable");
  expect((await runner.run(innocent(1))).status).toBe("completed");
});

test("a reload keeps the first plan's shape, or waits until it fits again", async () => {
  // The budget is what a container's limit leaves free, and this test lowers that limit.
  const limit = vi.spyOn(process, "constrainedMemory");
  onTestFinished(() => limit.mockRestore());
  const model = await generatedModel({ name: "long", context: 65_536 });
  const unset = { context: undefined, kvTokens: undefined };
  const { runner } = await openSupervisor({ model, ...unset, slots: 16, maxMemory: 1, idleUnloadMs: 50 });
  const { plan } = runner.status();
  await until(() => runner.status().state === "unloaded");
  limit.mockReturnValue(plan.container_bytes - plan.kv_bytes / 2);
  expect((await runner.run(innocent(1))).error?.message).toMatch(/over its budget/);
  limit.mockRestore();
  await until(() => runner.status().state !== "unavailable");
  expect(runner.status().plan).toMatchObject({ context: plan.context, kv_tokens: plan.kv_tokens });
});

test("a load that hangs ends at its deadline", async () => {
  const { env, hungPids } = controlEngines();
  // The rehearsal decodes token 0.
  const settings = { ...env, ...(await faultEnv({ hangOnToken: 0 })) };
  for (const [name, value] of Object.entries(settings)) vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
  const options = { ...SMALL, model: await tinyModel() };
  vi.useRealTimers().useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const opening = Supervisor.open(options, { loadTimeoutMs: 1500 });
  const pid = await until(() => hungPids()[0], "the load to hang");
  vi.advanceTimersByTime(1500);
  await expect(opening).rejects.toThrow("did not load within 1.5s");
  expect(isAlive(pid)).toBe(false);
});

test("closing cancels the jobs and ends the process, in a job or in a restart", async () => {
  const busy = (await openSupervisor({ faults: { hangOnToken: POISON } })).runner;
  const { enginePid } = busy.status();
  expect((await busy.run(guilty, { onAdmitted: () => busy.close() })).status).toBe("cancelled");
  await busy.close();
  expect(isAlive(enginePid)).toBe(false);
  expect((await busy.run(innocent())).status).toBe("cancelled");

  const restarting = (await openSupervisor({ faults: { crashOnToken: POISON } })).runner;
  expect((await restarting.run(guilty, { onRestart: () => restarting.close() })).status).toBe("cancelled");
  await restarting.close();
  expect(restarting.status()).toMatchObject({ state: "closed", enginePid: null });
});
