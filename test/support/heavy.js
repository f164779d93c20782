// The heaviest things that a legal client can do to a service, and a bystander who should not notice them.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { until } from "./processes.js";

export const MIB = 2 ** 20;
export const CHAT = "/v1/chat/completions";
const PATIENCE_MS = 600_000;

/** Room for `MAXIMAL_REPLY`, and for a bystander beside it. */
export const HEAVY_FLAGS = ["--model-name", "tiny", "--slots", 20, "--context", 1024, "--kv-tokens", 16_384];

export const chat = (fields) => ({
  model: "tiny",
  messages: [{ role: "user", content: "Hi" }],
  max_tokens: 1,
  ...fields,
});

/** 260,400 scores, where the limit is 262,144. */
export const MAXIMAL_REPLY = chat({
  n: 16,
  max_tokens: 775,
  ignore_eos: true,
  logprobs: true,
  top_logprobs: 20,
});

/** Just under 4 MiB, of which the model sees nothing. */
export const LARGE_BODY = chat({ chat_template_kwargs: { unused: "x".repeat(4 * MIB - 1024) } });

/** It takes the whole budget of steps, and is then refused. No two values of `seed` share a cache. */
export function costlySchema(seed) {
  const schema = { type: "string", pattern: "^((a{1,99}b){1,99}c){1,99}$", title: String(seed) };
  return chat({ response_format: { type: "json_schema", json_schema: { name: "answer", schema } } });
}

export const manyKeys = () =>
  chat(Object.fromEntries(Array.from({ length: 240_000 }, (_, at) => [`k${at}`, 1])));

export const times = (count, action) =>
  Promise.all(Array.from({ length: count }, (_, index) => action(index)));

/** Resolves to the response once its headers are in. Nothing reads it until the caller does. */
export async function open(service, path) {
  const [response] = await once(get(service.url + path, { agent: false }), "response");
  return response.on("error", () => {});
}

/** Reads a response to its end without keeping it. */
export async function digestOf(response) {
  const hash = createHash("sha1");
  let bytes = 0;
  for await (const block of response) {
    hash.update(block);
    bytes += block.length;
  }
  return { status: response.statusCode, bytes, digest: hash.digest("hex") };
}

/** Runs a job, and waits for it without fetching its result. */
export async function runUnread(service, body) {
  const accepted = await service.call("POST", "/v1/jobs", { url: CHAT, body });
  if (accepted.status !== 202)
    throw new Error(`A job got ${accepted.status}: ${JSON.stringify(accepted.body)}`);
  const response = await open(service, `/v1/jobs/${accepted.body.id}?wait=${PATIENCE_MS / 1000}`);
  const [head] = await once(response, "data");
  response.destroy();
  if (!head.includes('"status":"completed"')) throw new Error(`A job ended as ${head.subarray(0, 600)}`);
  return accepted.body.id;
}

export async function upload(service, parts, purpose = "batch") {
  const form = new FormData();
  form.set("purpose", purpose);
  form.set("file", new Blob(parts), "rows.jsonl");
  const response = await fetch(`${service.url}/v1/files`, { method: "POST", body: form });
  return { status: response.status, body: await response.json() };
}

export async function startBatch(service, bodies) {
  const lines = bodies.map(
    (body, index) => `${JSON.stringify({ custom_id: `row-${index}`, url: CHAT, body })}\n`,
  );
  const file = await upload(service, lines);
  return service.call("POST", "/v1/batches", { input_file_id: file.body.id, endpoint: CHAT });
}

/** Gives the batch once it has ended. */
export async function runBatch(service, bodies) {
  const { id } = (await startBatch(service, bodies)).body;
  const ended = async () => {
    await sleep(200);
    const { body } = await service.call("GET", `/v1/batches/${id}`);
    return !["validating", "in_progress", "finalizing"].includes(body.status) && body;
  };
  return until(ended, "a batch to end", PATIENCE_MS);
}

/** Probes, and runs small jobs, until `stop`. It tries nothing twice. */
export function startBystander(service) {
  const seen = { jobs: 0, faults: [], slowestProbeMs: 0 };
  let stopped = false;
  async function expectStatus(status, ...request) {
    const answer = await service.call(...request).catch((error) => ({ body: error.message }));
    if (answer.status !== status)
      seen.faults.push(`${request[1]}: ${answer.status} ${JSON.stringify(answer.body)}`);
    return answer.body;
  }
  async function probe() {
    const startedAt = performance.now();
    await expectStatus(200, "GET", "/readyz");
    seen.slowestProbeMs = Math.max(seen.slowestProbeMs, performance.now() - startedAt);
  }
  async function runJob() {
    const { id } = await expectStatus(202, "POST", "/v1/jobs", { url: CHAT, body: chat(), priority: 1 });
    const job = id && (await expectStatus(200, "GET", `/v1/jobs/${id}?wait=280`));
    if (job?.status === "completed") seen.jobs++;
    else if (job?.status) seen.faults.push(`A small job was left ${job.status}.`);
  }
  const loops = [probe, runJob].map(async (action) => {
    do await action().then(() => sleep(50));
    while (!stopped);
  });
  return {
    seen,
    async stop() {
      stopped = true;
      await Promise.all(loops);
      return seen;
    },
  };
}

/** The ids of the processes of a `plateau serve`. The engine of any model but the first goes by the model's name. */
export async function processesOf(service) {
  const client = new Redis(service.redisUrl);
  const redis = Number(/^process_id:(\d+)/m.exec(await client.info("server"))[1]);
  client.disconnect();
  // A worker that was killed stays listed for some seconds.
  const workers = (await service.call("GET", "/v1/workers")).body.data;
  const engines = workers
    .filter(({ pid }) => pid === service.serve.pid)
    .map(({ model, engine_pid }, at) => [at === 0 ? "engine" : model, engine_pid]);
  return { "API and worker": service.serve.pid, ...Object.fromEntries(engines), Redis: redis };
}

/** Redis forks to rewrite its file. The pages that the two share count twice. */
function residentBytes(pid) {
  const own = readProcessMemory(pid)?.rssBytes ?? 0;
  const isRedis = own > 0 && /redis|valkey/.test(readFileSync(`/proc/${pid}/comm`, "latin1"));
  const forks = isRedis ? readFileSync(`/proc/${pid}/task/${pid}/children`, "latin1").match(/\d+/g) : null;
  return (forks ?? []).reduce((sum, fork) => sum + (readProcessMemory(fork)?.rssBytes ?? 0), own);
}

/**
 * The most resident memory of each process while `work` ran, by the kernel's high-water mark and by samples, with
 * what each held at the start. `all` is the sum of the peaks, which need not have come at one moment.
 */
export async function peaksDuring(processes, work) {
  const entries = Object.entries(processes);
  // This resets the mark.
  for (const [, pid] of entries) writeFileSync(`/proc/${pid}/clear_refs`, "5");
  const read = () => Object.fromEntries(entries.map(([name, pid]) => [name, residentBytes(pid)]));
  const start = read();
  const peak = { ...start };
  const note = (readings) => {
    for (const [name, bytes] of Object.entries(readings)) peak[name] = Math.max(peak[name], bytes);
  };
  const sampler = setInterval(() => note(read()), 100);
  await work().finally(() => clearInterval(sampler));
  note(
    Object.fromEntries(
      entries.map(([name, pid]) => [name, readProcessMemory(pid)?.peakRssBytes ?? Infinity]),
    ),
  );
  const withSum = (parts) => ({ ...parts, all: Object.values(parts).reduce((sum, bytes) => sum + bytes) });
  return { start: withSum(start), peak: withSum(peak) };
}
