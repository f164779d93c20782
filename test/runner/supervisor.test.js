// An engine process that crashes, hangs, fails, leaks or idles, and what becomes of its jobs.
import { copyFileSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Supervisor } from "../../dist/runner/supervisor/supervisor.js";
import { MIB, only, openSupervisor, requestOf, SMALL } from "../support/engines.js";
import { faultEnv } from "../support/faults.js";
import { generatedModel, tinyModel } from "../support/models.js";
import { isAlive, until } from "../support/processes.js";

const POISON = 300;
const NO_RESTARTS = { crash: 0, hang: 0, ceiling: 0 };

/** Its answer is all "a", so it never meets the poison. */
const innocent = (max_tokens = 400, fields = {}) =>
  requestOf({ prompt: [1, 2], max_tokens, logit_bias: only([97]), ...fields });
const guilty = requestOf({ prompt: [POISON], max_tokens: 1 });
const textOf = (outcome) => outcome.result?.choices[0].text;

test.each([
  ["crashes", { crashOnToken: POISON }, "engine_crashed", { crash: 2 }],
  ["hangs", { hangOnToken: POISON }, "engine_hung", { hang: 2 }],
  ["fails a step of", { failOnToken: POISON }, "engine_error", {}],
])("of four jobs, the one that %s the engine fails alone", async (_what, faults, code, restarts) => {
  const { runner } = await openSupervisor({ faults, hangTimeoutMs: 1500 });
  let streamed = "";
  const watcher = {
    onChunk: ({ choices }) => (streamed += choices[0].text),
    onRestart: () => (streamed = ""),
  };
  // The poison is drawn as an answer, so that the others are well under way by then.
  const late = requestOf({ prompt: Array(300).fill(5), max_tokens: 2, logit_bias: only([POISON]) });
  const jobs = [
    runner.run(innocent(400, { stream: true }), watcher),
    runner.run(innocent()),
    runner.run(late),
    runner.run(innocent()),
  ];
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
  const { runner, errors } = await openSupervisor();
  const kill = () => process.kill(runner.status().enginePid, "SIGKILL");
  const outcome = await runner.run(innocent(500), { onAdmitted: kill });
  expect(textOf(outcome)).toBe("a".repeat(500));
  await until(() => runner.status().restarts.crash === 1 && runner.status().state === "ready");
  kill();
  expect(await runner.tokenize("7", false)).toEqual([55]);
  kill();
  await until(() => runner.status().restarts.crash === 3 && runner.status().state === "ready");
  expect(errors[0]).toMatch(/ended on SIGKILL/);
});

test("a job whose engine is killed again while it runs alone completes, but not after three such runs", async () => {
  const { runner } = await openSupervisor();
  const runKilled = (times) => {
    const killed = new Set();
    const onChunk = () => {
      const { enginePid } = runner.status();
      if (killed.size === times || killed.has(enginePid)) return;
      killed.add(enginePid);
      process.kill(enginePid, "SIGKILL");
    };
    const { url, body } = innocent(500);
    return runner.run({ url, body: { ...body, stream: true } }, { onChunk });
  };
  expect(await runKilled(2)).toMatchObject({ status: "completed", attempts: 3 });
  expect(await runKilled(4)).toMatchObject({ error: { code: "engine_crashed" }, attempts: 4 });
});

test("a job that is cancelled inside a hung engine is not run again", async () => {
  const { runner } = await openSupervisor({ faults: { hangOnToken: POISON }, hangTimeoutMs: 500 });
  const controller = new AbortController();
  const outcome = await runner.run(guilty, {
    signal: controller.signal,
    onAdmitted: () => controller.abort(),
  });
  expect(outcome).toMatchObject({ status: "cancelled", attempts: 1 });
  expect(runner.status().restarts.hang).toBe(1);
});

test("an engine over its ceiling is drained and restarted, loudly, and no job runs twice", async () => {
  const { runner, errors } = await openSupervisor({ faults: { leakBytesPerStep: MIB / 8 } });
  const { enginePid } = runner.status();
  const outcomes = [];
  const keepBusy = async () => {
    while (runner.status().restarts.ceiling === 0) outcomes.push(await runner.run(innocent(10)));
    outcomes.push(await runner.run(innocent(10)));
  };
  await Promise.all(Array.from({ length: 6 }, keepBusy));
  expect(outcomes.filter(({ status, attempts }) => status !== "completed" || attempts !== 1)).toEqual([]);
  expect(errors).toEqual([expect.stringMatching(/holds .* on the host, over its ceiling of/)]);
  expect(isAlive(enginePid)).toBe(false);
  expect(runner.status().restarts).toEqual({ ...NO_RESTARTS, ceiling: 1 });
});

test("an overshoot is carried into the next plan, so one that repeats does not restart the engine for ever", async () => {
  // Each engine grows by the same amount, once, and by far more than its headroom.
  const { runner, errors } = await openSupervisor({ faults: { hold100MibOnToken: 301 } });
  const first = runner.status().plan;
  const grow = () => runner.run(requestOf({ prompt: [301], max_tokens: 1 }));
  await grow();
  await until(() => runner.status().restarts.ceiling === 1 && runner.status().state === "ready");
  await grow();
  await until(() => runner.status().rssBytes > first.ceiling_bytes);
  const { plan, rssBytes } = runner.status();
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
  const folder = mkdtempSync(join(tmpdir(), "plateau-model-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const model = join(folder, "tiny.gguf");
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
  const bytes = readFileSync(model);
  bytes[bytes.length - 100] ^= 1;
  writeFileSync(model, bytes);
  await until(() => runner.status().state === "unavailable");
  expect((await runner.run(innocent(1))).error).toMatchObject({ code: "engine_unavailable" });
  expect(errors).toEqual([expect.stringContaining("tiny.gguf now holds other weights")]);
  copyFileSync(await tinyModel(), model);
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
  // The rehearsal decodes token 0.
  for (const [name, value] of Object.entries(await faultEnv({ hangOnToken: 0 }))) vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
  const opening = Supervisor.open({ ...SMALL, model: await tinyModel() }, { loadTimeoutMs: 1500 });
  await expect(opening).rejects.toThrow("did not load within 1.5s");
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
