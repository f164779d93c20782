// Small engines, and ways to see what they do, for tests of requests and runners.
import { afterAll, beforeAll, onTestFinished, vi } from "vitest";
import { acceptRequest } from "../../dist/operations/accept.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { Engine } from "../../dist/runner/engine.js";
import { Supervisor } from "../../dist/runner/supervisor/supervisor.js";
import { DEVICE } from "./device.js";
import { faultEnv } from "./faults.js";
import { tinyModel } from "./models.js";

export const MIB = 2 ** 20;
export const SMALL = { device: DEVICE, threads: 1, slots: 4, context: 512, kvTokens: 2048 };

/** The tiny model's tokens 0 to 255 are the bytes. */
export const bytesOf = (text) => [...Buffer.from(text)];
export const TINY = { endOfText: 507, imStart: 508, imEnd: 509 };

/** A logit_bias that leaves only these tokens. */
export const only = (tokens) => Object.fromEntries(tokens.map((token) => [token, 100]));

export const user = (content) => [{ role: "user", content }];

export function requestOf(body) {
  return acceptRequest("messages" in body ? "/v1/chat/completions" : "/v1/completions", body, DEFAULT_LIMITS);
}

/** An engine in this process, closed when the test ends. */
export async function openEngine(options = {}) {
  const engine = await Engine.open({ ...SMALL, model: await tinyModel(), ...options });
  onTestFinished(() => engine.close());
  return engine;
}

/** One runner for a whole file, as `.current`. */
export function sharedRunner(Runner, options = async () => ({})) {
  const shared = {};
  beforeAll(async () => {
    shared.current = await Runner.open({ ...SMALL, model: await tinyModel(), ...(await options()) });
  });
  afterAll(() => shared.current?.close());
  return shared;
}

/** A supervised engine, closed when the test ends. The faults are planted in each process that it starts. */
export async function openSupervisor({ faults, env, idleUnloadMs, hangTimeoutMs, ...options } = {}) {
  const model = options.model ?? (await tinyModel());
  for (const [name, value] of Object.entries({ ...env, ...(faults && (await faultEnv(faults))) }))
    vi.stubEnv(name, value);
  const errors = [];
  const log = { info() {}, warn() {}, error: (_fields, message) => errors.push(message) };
  onTestFinished(() => vi.unstubAllEnvs());
  const runner = await Supervisor.open({ ...SMALL, ...options, model }, { log, idleUnloadMs, hangTimeoutMs });
  onTestFinished(() => runner.close());
  return { runner, errors };
}

/** Runs a body with `stream`, and gives the whole reply beside its chunks. */
export async function streamed(runner, body) {
  const chunks = [];
  const outcome = await runner.run(requestOf({ ...body, stream: true }), {
    onChunk: (chunk) => chunks.push(chunk),
  });
  if (outcome.error) throw outcome.error;
  return { reply: outcome.result, chunks, choices: chunks.flatMap((chunk) => chunk.choices) };
}
