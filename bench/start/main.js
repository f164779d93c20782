// `node bench/start/main.js`: from spawning a server to its first answer, on a file that is in the page cache.
// Every server runs on its defaults, and Plateau also with a pool of llama-server's size.
import { mkdtemp, rm } from "node:fs/promises";
import { cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { integer, milliseconds } from "../../dist/cli/flags.js";
import { ROOT } from "../../scripts/run.js";
import { freePort, isAlive, launch } from "../../test/support/processes.js";
import { median } from "../median.js";
import { builtFolderOf, RELEASE_2 } from "../peers/earlier-plateau.js";
import { llamaServerPath } from "../peers/llama-server.js";
import { pluginFor } from "../peers/plugin.js";
import { ratio } from "../throughput/report.js";
import { MODELS } from "../throughput/workloads.js";

const POLL_MS = 20;
const LONGEST_START_MS = 300_000;
const QUESTION = {
  method: "POST",
  headers: { "content-type": "application/json" },
  body: JSON.stringify({ messages: [{ role: "user", content: "Say hello." }], max_tokens: 1 }),
};

const options = new Command("node bench/start/main.js")
  .option("--model <file>", "a GGUF file (default: SmolLM2-1.7B in Q8_0)")
  .option("--rounds <n>", "starts of each server", integer(1), 5)
  // A virtual machine may give freed pages back to its host after a while, and the first touch of one then costs more.
  .option(
    "--pause <time>",
    "before each start, so that none inherits the last one's pages",
    milliseconds,
    5000,
  )
  .option("--no-release-2", "leave release 2 out")
  .parse()
  .opts();
const model = options.model ?? (await MODELS["1.7B"].model());

/** With the settings of malloc that the `plateau` command has. */
function plateauIn(root, flags = []) {
  const env = { MALLOC_ARENA_MAX: "1", MALLOC_MMAP_THRESHOLD_: "262144" };
  const serve = [join(root, "dist/cli/main.js"), "serve", "--model", model, ...flags];
  return (port, cwd) => launch(process.execPath, [...serve, "--port", port], { env, cwd });
}

async function llamaServer() {
  const [path, env] = [await llamaServerPath(), { GGML_BACKEND_PATH: await pluginFor("auto") }];
  return (port, cwd) => launch(path, ["--model", model, "--host", "127.0.0.1", "--port", port], { env, cwd });
}

/** Until its model is loaded, a server refuses the connection or answers 503. */
async function firstAnswer(server, url) {
  const deadline = performance.now() + LONGEST_START_MS;
  while (isAlive(server.pid) && performance.now() < deadline) {
    const reply = await fetch(`${url}/v1/chat/completions`, QUESTION).catch(() => undefined);
    const text = await reply?.text();
    if (reply?.ok && JSON.parse(text).usage.completion_tokens === 1) return;
    if (reply && reply.status !== 503) throw new Error(`The answer was ${reply.status}: ${text}`);
    await sleep(POLL_MS);
  }
  throw new Error(`The server gave no answer:\n${server.output()}`);
}

/** The tokens that a server's KV cache holds. llama-server's slots share one cache by default. */
async function kvTokensOf(url) {
  const [workers, props] = [await fetch(`${url}/v1/workers`), await fetch(`${url}/props`)];
  return workers.ok
    ? (await workers.json()).data[0].memory.plan.kv_tokens
    : (await props.json()).default_generation_settings.n_ctx;
}

async function timeStart(start) {
  const [port, folder] = [await freePort(), await mkdtemp(join(tmpdir(), "plateau-start-"))];
  const url = `http://127.0.0.1:${port}`;
  const startedAt = performance.now();
  const server = start(String(port), folder);
  try {
    await firstAnswer(server, url);
    return { seconds: (performance.now() - startedAt) / 1000, kvTokens: await kvTokensOf(url) };
  } finally {
    await server.stop();
    await rm(folder, { recursive: true, force: true });
  }
}

// The starts before the rounds are not counted. They fill the page cache, and build whatever is built on first use.
const peer = await llamaServer();
const { kvTokens } = await timeStart(peer);
const ours = [
  ["Plateau", plateauIn(ROOT)],
  [`Plateau \`--kv-tokens ${kvTokens}\``, plateauIn(ROOT, ["--kv-tokens", String(kvTokens)])],
  ...(options.release2 ? [["Release 2", plateauIn(await builtFolderOf(RELEASE_2))]] : []),
];
for (const [, start] of ours) await timeStart(start);

const servers = [["llama-server", peer], ...ours];
const results = new Map(servers.map(([name]) => [name, []]));
for (let round = 1; round <= options.rounds; round++) {
  for (const [name, start] of round % 2 === 1 ? servers : servers.toReversed()) {
    await sleep(options.pause);
    const result = await timeStart(start);
    console.error(`  round ${round}, ${name}: ${result.seconds.toFixed(2)} s`);
    results.get(name).push(result);
  }
}

console.log(`${cpus()[0].model}, ${cpus().length} cores, ${options.rounds} rounds\n`);
console.log(
  "| Server | KV tokens | Seconds to the first answer | Of llama-server's time |\n|---|--:|--:|--:|",
);
const [base] = results.values();
for (const [name, runs] of results) {
  const seconds = median(runs.map((run) => run.seconds)).toFixed(2);
  const cells = [
    name,
    runs[0].kvTokens.toLocaleString("en-US"),
    seconds,
    runs === base ? "" : ratio(runs, base),
  ];
  console.log(`| ${cells.join(" | ")} |`);
}
