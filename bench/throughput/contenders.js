// Each contender runs a workload in fresh processes, and gives { seconds, computed, generated, peakBytes }.
// Loading and one warm-up request are outside the time.
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Template } from "@huggingface/jinja";
import { Agent, request } from "undici";
import { readGguf } from "../../dist/model/gguf/reader.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { startService } from "../../test/support/service.js";
import { bareLoopCommand } from "../peers/bare-loop.js";
import { llamaServerEnv, startLlamaServer } from "../peers/llama-server.js";

/** Tokens in one of a peer's slots. It is the least that holds every job, which is what suits the peers best. */
const SLOT_TOKENS = 768;
const WARM_UP = { prompt: "Hello", max_tokens: 2 };
const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 });
const sum = (values) => values.reduce((total, value) => total + value, 0);

async function post(url, body) {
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

/** The same client for both servers. */
async function overHttp(base, { bodies, oneAtATime }, pids) {
  await usageOf(base, WARM_UP);
  const start = performance.now();
  const calls = [];
  for (const body of bodies) {
    calls.push(usageOf(base, body));
    if (oneAtATime) await calls.at(-1);
  }
  const usages = await Promise.all(calls);
  return {
    seconds: (performance.now() - start) / 1000,
    computed: sum(usages.map((usage) => usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens)),
    generated: sum(usages.map((usage) => usage.completion_tokens)),
    peakBytes: sum(pids.map((pid) => readProcessMemory(pid).peakRssBytes)),
  };
}

export async function plateau(workload, { model, device, threads }, flags = []) {
  const service = await startService({ model, flags: ["--device", device, "--threads", threads, ...flags] });
  try {
    const [worker] = (await service.call("GET", "/v1/workers")).body.data;
    return await overHttp(service.url, workload, [worker.pid, worker.engine_pid]);
  } finally {
    await service.stop();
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

/** The libraries get their prompts already rendered, on standard input, and time themselves. */
async function inProcess(command, args, { bodies, oneAtATime }, setting, env) {
  const template = new Template(readGguf(setting.model).metadata.get("tokenizer.chat_template"));
  const jobs = bodies.map((body) => ({
    ...body,
    prompt: body.prompt ?? template.render({ messages: body.messages, add_generation_prompt: true }),
  }));
  const running = promisify(execFile)(command, args, { env: { ...process.env, ...env } });
  const slots = oneAtATime ? 1 : setting.slots;
  running.child.stdin.end(JSON.stringify({ ...setting, slots, slotTokens: SLOT_TOKENS, jobs }));
  return JSON.parse((await running).stdout);
}

const NODE_LLAMA_CPP = fileURLToPath(new URL("../peers/node-llama-cpp.js", import.meta.url));

export const PEERS = {
  "node-llama-cpp": (workload, setting) => inProcess(process.execPath, [NODE_LLAMA_CPP], workload, setting),
  "bare loop": async (workload, setting) =>
    inProcess(...(await bareLoopCommand()), workload, setting, llamaServerEnv(setting.device)),
  "Plateau, sharing off": (workload, setting) => plateau(workload, setting, ["--no-prefix-sharing"]),
  "Plateau, greedy": ({ bodies }, setting) =>
    plateau({ bodies: bodies.map((body) => ({ ...body, temperature: 0, top_p: 1 })) }, setting),
};
