// Each contender runs a workload in fresh processes, and gives { seconds, computed, generated, peakBytes }.
// Loading and one warm-up request are outside the time.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { Agent, request } from "undici";
import { timeOnPlainLlama } from "../../dist/check/plain-llama.js";
import { Engine } from "../../dist/index.js";
import { openWithoutWeights } from "../../dist/runner/loaded-model.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { startService } from "../../test/support/service.js";
import { RELEASE_2, serviceStarterOf } from "../peers/earlier-plateau.js";
import { startLlamaServer } from "../peers/llama-server.js";
import { NO_TELEMETRY, openvinoCommand } from "../peers/openvino.js";
import { pluginFor } from "../peers/plugin.js";

/** Tokens in one of a peer's slots. It is the least that holds every job, which is what suits the peers best. */
const SLOT_TOKENS = 768;
const WARM_UP = { prompt: "Hello", max_tokens: 2 };
const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 });
const sum = (values) => values.reduce((total, value) => total + value, 0);

export async function post(url, body) {
  const headers = { "content-type": "application/json" };
  const reply = await request(url, { method: "POST", headers, body: JSON.stringify(body), dispatcher });
  return reply.body.json();
}

async function usageOf(base, body) {
  const { usage, error } = await post(
    base + (body.messages ? "/v1/chat/completions" : "/v1/completions"),
    body,
  );
  if (usage) return usage;
  if (!body.ignore_eos || !error.message.includes("Content-only")) throw new Error(error.message);
  // llama-server did the work, and then refused its own text: random weights draw broken characters.
  const { tokens } = await post(`${base}/tokenize`, { content: body.prompt });
  const prompt = { prompt_tokens: tokens.length, prompt_tokens_details: { cached_tokens: 0 } };
  return { ...prompt, completion_tokens: body.max_tokens };
}

function totals(start, usages) {
  return {
    seconds: (performance.now() - start) / 1000,
    computed: sum(usages.map((usage) => usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens)),
    generated: sum(usages.map((usage) => usage.completion_tokens)),
  };
}

/** The same client for every server. */
async function overHttp(base, { bodies, oneAtATime }, pids) {
  await usageOf(base, WARM_UP);
  const start = performance.now();
  const calls = [];
  for (const body of bodies) {
    calls.push(usageOf(base, body));
    if (oneAtATime) await calls.at(-1);
  }
  const usages = await Promise.all(calls);
  return { ...totals(start, usages), peakBytes: sum(pids.map((pid) => readProcessMemory(pid).peakRssBytes)) };
}

export async function plateau(workload, { model, device, threads }, flags = [], start = startService) {
  const service = await start({ model, flags: ["--device", device, "--threads", threads, ...flags] });
  try {
    const [worker] = (await service.call("GET", "/v1/workers")).body.data;
    return await overHttp(service.url, workload, [worker.pid, worker.engine_pid]);
  } finally {
    await service.stop();
  }
}

/** The engine alone, with no queue or HTTP, for workloads that compare its own settings. */
export async function engineOnly({ bodies, engine: options }, { model, device, threads }) {
  const engine = await Engine.open({ model, device, threads, ...options });
  try {
    await engine.complete(WARM_UP);
    const start = performance.now();
    const replies = await Promise.all(
      bodies.map((body) => (body.messages ? engine.chat(body) : engine.complete(body))),
    );
    return totals(
      start,
      replies.map((reply) => reply.usage),
    );
  } finally {
    await engine.close();
  }
}

export async function llamaServer(workload, { model, device, threads }, { slots, flags }) {
  const sizes = ["--parallel", slots, "--ctx-size", slots * SLOT_TOKENS];
  const server = await startLlamaServer(["--model", model, "--threads", threads, ...sizes, ...flags], device);
  try {
    // Requests that arrive together are taken in no fixed order, which would cost one slot its cached prefix.
    const oneAtATime = workload.oneAtATime || slots === 1;
    return await overHttp(server.url, { ...workload, oneAtATime }, [server.pid]);
  } finally {
    await server.kill();
  }
}

/** Runs a program that reads JSON on standard input, and prints JSON. */
export async function pipeThrough([command, args], input, env) {
  const running = promisify(execFile)(command, args, { env: { ...process.env, ...env }, maxBuffer: 2 ** 26 });
  running.child.stdin.end(JSON.stringify(input));
  return JSON.parse((await running).stdout);
}

/** The libraries get their prompts already rendered and tokenized, and time themselves. */
async function tokenizedWork({ bodies, oneAtATime }, setting) {
  const tokenizer = await openWithoutWeights({ model: setting.model, device: "cpu" });
  const prepare = async (body) => {
    const url = body.messages ? "/v1/chat/completions" : "/v1/completions";
    const [tokens] = await tokenizer.promptTokens({ url, body });
    return { ...body, tokens: [...tokens] };
  };
  const jobs = await Promise.all(bodies.map(prepare)).finally(() => tokenizer.close());
  const slots = oneAtATime ? 1 : setting.slots;
  return { ...setting, slots, slotTokens: SLOT_TOKENS, jobs };
}

/** With the cache that suits the device: one pool on a CPU, and one for each slot on a GPU. */
async function plainLoop(workload, setting) {
  const { jobs, ...work } = await tokenizedWork(workload, setting);
  const onCpu = setting.device === "cpu";
  return timeOnPlainLlama({
    ...work,
    plugin: await pluginFor(setting.device),
    stepTokens: onCpu ? 256 : 1024,
    unifiedCache: onCpu,
    jobs: jobs.map((job) => ({ prompt: job.tokens, maxTokens: job.max_tokens })),
  });
}

export const PEERS = {
  "release 2": async (workload, setting) => plateau(workload, setting, [], await serviceStarterOf(RELEASE_2)),
  OpenVINO: async (workload, setting) =>
    pipeThrough(
      await openvinoCommand("run", workload.repository, setting.format),
      await tokenizedWork(workload, setting),
      NO_TELEMETRY,
    ),
  "Plateau, 16 slots": (workload, setting) =>
    engineOnly({ ...workload, engine: { ...workload.engine, slots: 16 } }, setting),
  "Plateau, tight limit": (workload, setting) =>
    engineOnly(
      { ...workload, bodies: workload.bodies.map((body) => ({ ...body, max_tokens: 96 })) },
      setting,
    ),
  "bare loop": plainLoop,
  "Plateau, sharing off": (workload, setting) => plateau(workload, setting, ["--no-prefix-sharing"]),
  "Plateau, greedy": ({ bodies }, setting) =>
    plateau({ bodies: bodies.map((body) => ({ ...body, temperature: 0, top_p: 1 })) }, setting),
};
