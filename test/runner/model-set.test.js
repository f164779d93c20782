// Several models in one worker: one's hang is not another's, and each gets the memory that it really needs.
import { expect, onTestFinished, test, vi } from "vitest";
import { openModels, prepareModels } from "../../dist/runner/supervisor/model-set.js";
import { Residency } from "../../dist/runner/supervisor/residency.js";
import { Supervisor } from "../../dist/runner/supervisor/supervisor.js";
import { ENCODER_FOLDERS } from "../support/encoders.js";
import { MIB, only, requestOf, SMALL } from "../support/engines.js";
import { faultEnv } from "../support/faults.js";
import { generatedModel, tinyModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { controlEngines, tickWatchdogs } from "./controls.js";

const POISON = 300;
/** Its answer is all "a", so it never meets the poison. */
const innocent = requestOf({ prompt: [1, 2], max_tokens: 400, logit_bias: only([97]) });

async function open(models, options, env = {}) {
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
  const all = models.map((model, at) => ({ ...options, model, modelName: `model-${at}` }));
  const errors = [];
  const log = { info() {}, warn() {}, error: (_fields, message) => errors.push(message) };
  const { runners, close } = await openModels(all, { log, hangTimeoutMs: 1000 });
  onTestFinished(close);
  return { runners, errors };
}

/** Two models, of which the first has hung in its turn at the CPU. */
async function withFirstHung(faults) {
  const { env, hungPids } = controlEngines();
  const models = Array(2).fill(await tinyModel());
  const { runners, errors } = await open(
    models,
    { ...SMALL, device: "cpu" },
    { ...env, ...(await faultEnv(faults)) },
  );
  const [hung, other] = runners;
  const giveUp = new AbortController();
  void hung.run(requestOf({ prompt: [POISON], max_tokens: 1 }), { signal: giveUp.signal });
  const pid = await until(() => hungPids()[0], "the first engine to hang");
  giveUp.abort();
  return { hung, other, pid, errors };
}

test("an engine that waits for its turn behind one that spins is not taken for hung", async () => {
  const { hung, other, errors } = await withFirstHung({ spinOnToken: POISON });
  const { enginePid } = other.status();
  let admitted = false;
  const running = other.run(innocent, { onAdmitted: () => (admitted = true) });
  await until(() => admitted);
  while (errors.length === 0) {
    expect(other.status().stats.steps).toBe(0);
    await tickWatchdogs([hung, other]);
  }
  expect(await running).toMatchObject({ status: "completed", attempts: 1 });
  expect(other.status()).toMatchObject({ enginePid, restarts: { hang: 0 } });
});

test.each([
  ["is blocked", { hangOnToken: POISON }],
  ["has been stopped", { spinOnToken: POISON }, "SIGSTOP"],
])("an engine that %s in its turn does not stall another", async (_how, faults, signal) => {
  const { hung, other, pid } = await withFirstHung(faults);
  if (signal) process.kill(pid, signal);
  expect(await other.run(innocent)).toMatchObject({ status: "completed", attempts: 1 });
  expect(hung.status().enginePid).toBe(pid);
});

test("a suspect that has locked both engines gets its model loaded, though work waits for the other", async () => {
  const options = { ...SMALL, device: "cpu", model: await tinyModel() };
  const { setups } = await prepareModels(
    ["a", "b"].map((modelName) => ({ ...options, modelName })),
    {},
  );
  // A lone model is loaded whatever the budget is, so this one has room for exactly one.
  const residency = new Residency([1]);
  const unloaded = await Supervisor.start(setups[0], { residency });
  onTestFinished(() => unloaded.close());
  const loaded = await Supervisor.start(setups[1], { residency });
  onTestFinished(() => loaded.close());
  expect([unloaded.status().state, loaded.status().state]).toEqual(["unloaded", "ready"]);
  let bystander;
  const suspect = await loaded.lock.take("exclusive", () => {
    bystander = loaded.run(innocent);
    return unloaded.lock.take("exclusive", () => unloaded.run(innocent, { hasEngineLock: true }));
  });
  const { status, timings } = await bystander;
  expect([suspect.status, status]).toEqual(["completed", "completed"]);
  expect(timings.admittedAt).toBeGreaterThanOrEqual(suspect.timings.finishedAt);
});

function expectAllLoadedWithin({ runners }, budgetBytes) {
  const statuses = runners.map((runner) => runner.status());
  expect(statuses.map(({ state }) => state)).toEqual(["ready", "ready"]);
  expect(statuses.reduce((sum, { plan }) => sum + plan.ceiling_bytes, 0)).toBeLessThanOrEqual(budgetBytes);
}

/** Few weights, and a pool that could use 512 MiB. */
const hungryModel = () =>
  generatedModel({ name: "hungry", layers: 16, heads: 8, headSize: 64, context: 1024 });

test.each([
  ["that leaves most of the budget", tinyModel, 8192 * MIB],
  ["whose pool wants all of it", hungryModel, 640 * MIB],
])(
  "a model with XLM-RoBERTa's large tokenizer starts beside one %s",
  async (_name, otherModel, maxMemory) => {
    const models = [await ENCODER_FOLDERS["xlm-roberta-cls"](), await otherModel()];
    expectAllLoadedWithin(await open(models, { device: "cpu", threads: 1, maxMemory }), maxMemory);
  },
);

test("models that hold far more than was estimated get it from the pools, and keep their contexts", async () => {
  const options = { device: "cpu", threads: 1, maxMemory: 640 * MIB };
  // The rehearsal decodes token 0.
  const env = await faultEnv({ hold100MibOnToken: 0 });
  const opened = await open([await generatedModel({ context: 1024 }), await hungryModel()], options, env);
  expectAllLoadedWithin(opened, options.maxMemory);
  expect(opened.runners.map(({ model }) => model.context)).toEqual([1024, 1024]);
});
