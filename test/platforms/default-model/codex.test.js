// The real Codex CLI against the default model, on the engine's default sizes. Its first prompt has about 9,000 tokens.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { mkdir, rm, writeFile } from "node:fs/promises";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { DEFAULT_MODEL } from "../../../dist/model/default-model.js";
import { makeOnce, runTool } from "../../../dist/system/build-step.js";
import { defaultCacheDir } from "../../../dist/system/cache-dir.js";
import { startService } from "../../support/service.js";

const VERSION = "0.177.4";
const FOLDER = join(defaultCacheDir(), `test-codex-${VERSION}`);
const TIMEOUT_MS = 1_500_000;
const DAY = "2026-01-15";
/** A model of this size makes the call only when it is told to in so many words. */
const TASK =
  'Reply with a tool call to exec_command, with only cmd set to "cat note.txt". After the result, tell me the word in it.';

/** The address and the model, and then all that would reach another host, switched off. */
const configFor = (url) => `
model = "HuggingFaceTB/SmolLM3-3B"
model_provider = "plateau"
model_providers.plateau = { name = "Plateau", base_url = "${url}/v1", stream_idle_timeout_ms = ${TIMEOUT_MS} }
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = { plugins = false, apps = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }
`;

async function installCodex() {
  await makeOnce(`${FOLDER}.ready`, async () => {
    await runTool("npm", ["install", "--prefix", FOLDER, "--no-audit", `@openai/codex@${VERSION}`]);
    await writeFile(`${FOLDER}.ready`, "");
  });
  return join(FOLDER, "node_modules", ".bin", "codex");
}

/** Codex has no setting for the temperature, and puts the date in its prompt. This relay fixes both, so that every run is the same. */
async function greedyRelayTo(url) {
  const relay = createServer(async (asked, answer) => {
    const body = JSON.parse((await text(asked)).replace(/(?<=<current_date>)[\d-]+/, DAY));
    const { "content-length": _, host: __, ...headers } = asked.headers;
    request(url + asked.url, { method: asked.method, headers }, (reply) =>
      reply.pipe(answer.writeHead(reply.statusCode, reply.headers)),
    ).end(JSON.stringify({ ...body, temperature: 0, chat_template_kwargs: { strftime_now: DAY } }));
  }).listen(0, "127.0.0.1");
  await once(relay, "listening");
  onTestFinished(() => void relay.close());
  return `http://127.0.0.1:${relay.address().port}`;
}

test("Codex CLI finishes a turn with a tool call", { timeout: TIMEOUT_MS }, async () => {
  const codex = await installCodex();
  const service = await startService({ model: DEFAULT_MODEL });
  onTestFinished(() => service.stop());

  // Codex will not set up its sandbox in a temporary folder, and this path is a part of its prompt.
  const home = join(FOLDER, "home");
  await rm(home, { recursive: true, force: true });
  await mkdir(join(home, ".codex"), { recursive: true });
  await writeFile(join(home, ".codex", "config.toml"), configFor(await greedyRelayTo(service.url)));
  await writeFile(join(home, "note.txt"), "The word is marigold.\n");

  const running = promisify(execFile)(codex, ["exec", "--json", "--skip-git-repo-check", TASK], {
    cwd: home,
    env: { PATH: process.env.PATH, HOME: home },
    timeout: TIMEOUT_MS,
  });
  running.child.stdin.end();
  const events = (await running).stdout.trim().split("\n").map(JSON.parse);

  const items = events.filter(({ type }) => type === "item.completed").map(({ item }) => item);
  expect(items.slice(-2)).toMatchObject([
    { type: "command_execution", exit_code: 0, aggregated_output: expect.stringContaining("marigold") },
    { type: "agent_message", text: expect.stringContaining("marigold") },
  ]);
  // The second request goes on from the first, which its prompt_cache_key kept.
  const { usage } = events.at(-1);
  expect(usage.cached_input_tokens).toBeGreaterThan(0.45 * usage.input_tokens);
});
