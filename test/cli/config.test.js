// --config, through the command itself.
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { loadConfig } from "../../dist/cli/config-file.js";
import { tinyModel } from "../support/models.js";
import { startRedis } from "../support/redis.js";
import { callerFor, plateau } from "../support/service.js";

const cwd = await mkdtemp(join(tmpdir(), "plateau-config-"));
afterAll(() => rm(cwd, { recursive: true }));
const model = await tinyModel();

async function run(config, args, env) {
  await writeFile(join(cwd, "plateau.yaml"), config);
  const child = plateau([...args, "--config", "plateau.yaml"], { cwd, env });
  return { code: await child.exited, output: child.output() };
}

const planOf = async (...given) => JSON.parse((await run(...given)).output);
const PLAN = `model: ${model}\ndevice: cpu\njson: true\nslots: 2\ncontext: 64\nstep-tokens: 32\n`;

test("the command line wins, then variables, then the command's section, then the top level", async () => {
  const config = `${PLAN}kv-tokens: 256\nplan:\n  slots: 3\n  context: 96\n  step-tokens: 48\nworker:\n  slots: 9\n`;
  const env = { PLATEAU_CONTEXT: "128", PLATEAU_STEP_TOKENS: "56" };
  expect(await planOf(config, ["plan", "--step-tokens", 64], env)).toMatchObject({
    kv_tokens: 256,
    slots: 3,
    context: 128,
    step_tokens: 64,
  });
});

test("plan and pull take the models of a fleet's file, and pass over the flags that they lack", async () => {
  const worker = `worker:\n  redis: /none.sock\n  model: ${model}\n  device: cpu\n  slots: 2\n  context: 64\n`;
  const config = `api:\n  port: 0\n${worker}plan:\n  json: true\n  slots: 3\n`;
  expect(await planOf(config, ["plan"])).toMatchObject({ slots: 3, context: 64 });
  expect(await run(config, ["pull"])).toEqual({ code: 0, output: `${model}\n` });
});

test("a repeated flag on the command line replaces the file's list", async () => {
  const config = PLAN.replace(model, "[missing.gguf, absent.gguf]");
  expect(await planOf(config, ["plan", "--model", model])).toMatchObject({ slots: 2 });
});

test.each([
  ["batch", "stop", ["END", "no, more"]],
  ["batch", "gold", ["team=checked", "angry=mood"]],
  ["batch", "lora", ["a=a.gguf", "b=b.gguf"]],
  ["serve", "model", ["a.gguf", "b.gguf"]],
  ["serve", "queue", ["a", "b"]],
])("a list for plateau %s --%s is the same as the flag repeated", async (name, flag, values) => {
  const { define } = await import(`../../dist/cli/${name}.js`);
  const [typed, configured] = [new Command(name), new Command(name)];
  for (const command of [typed, configured]) define(command);
  typed.parseOptions(values.flatMap((value) => [`--${flag}`, value]));
  const path = join(cwd, "list.yaml");
  await writeFile(path, `${flag}: ${JSON.stringify(values)}`);
  (await loadConfig(path, name, [name]))(configured);
  expect(configured.opts()[flag]).toHaveLength(2);
  expect(configured.opts()).toEqual(typed.opts());
});

test("a file saved on Windows reads the same", async () => {
  const saved = Buffer.from(`\ufeff${PLAN.replaceAll("\n", "\r\n")}`, "utf16le");
  expect(await planOf(saved, ["plan"])).toMatchObject({ slots: 2, context: 64 });
});

test("a file whose lines end in a lone CR reads the same, also after a comment", async () => {
  const saved = `# The plan\n${PLAN}`.replaceAll("\n", "\r");
  expect(await planOf(saved, ["plan"])).toMatchObject({ slots: 2, context: 64 });
});

test("one file runs a fleet, and the commands that look at it", async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const fleet = `
api:
  redis: ${redis.url}
  port: 0
  api-key: [shop=shop-secret, lab=0012]
worker:
  redis: ${redis.url}
  model: ${model}
  device: cpu
  threads: 1
`;
  await writeFile(join(cwd, "fleet.yaml"), fleet);
  const api = plateau(["api", "--config", "fleet.yaml"], { cwd });
  const worker = plateau(["worker"], { cwd, env: { PLATEAU_CONFIG: "fleet.yaml" } });
  onTestFinished(() => Promise.all([api.stop(), worker.stop()]));
  await Promise.all([api.printed(/Listening on/), worker.printed(/Ready: /)]);
  const [, url] = /Listening on (http:[^\s"]+)/.exec(api.output());
  const job = await callerFor(url, "0012").run({ prompt: "Hi", max_tokens: 1 });
  expect(job.status).toBe("completed");
  expect((await callerFor(url, "shop-secret").call("GET", "/v1/jobs")).body.data).toEqual([]);

  const config = `${fleet}jobs:\n  server: ${url}\n  api-key: "0012"\n  status: completed\n`;
  expect((await run(config, ["jobs", "list"])).output).toContain(job.id);
  expect((await run(config, ["jobs", "show", job.id])).output).toContain(job.id);
});

test("a labelling run is one file", async () => {
  await writeFile(join(cwd, "rows.csv"), "text\nGood\nBad\n");
  const config = `model: ${model}\noutput: labels.csv\nprompt: |-\n  Review: {{text}}\nchoices: yes,no\n`;
  expect(await run(config, ["batch", "rows.csv"])).toMatchObject({ code: 0 });
  expect(await readFile(join(cwd, "labels.csv"), "utf8")).toMatch(/Good,(yes|no),.*\r?\nBad,(yes|no),/);
});

test.each([
  ["slotz: 2", '"slotz" is not a flag of plateau batch'],
  ["slots: two", "It must be a whole number"],
  ["slots: [1, 2]", "slots takes one value"],
  ["slots:", "slots has no value"],
  ["api-key: null", "api-key has no value"],
  ["api-key: ~", "api-key has no value"],
  ["slots: 1\napi-key: !env hunter2", "line 2 is not YAML: Unresolved tag: !env"],
  ["raw: yes", "raw must be true or false"],
  ["prompt: {{text}}", "Put a value in quotes"],
  ["raw: true\nsystem: Be brief.\noutput: out.csv", "cannot be used with"],
  ["batch: now", "batch must hold the flags of plateau batch"],
  ["- slots", "it must hold flags"],
  ["slots: 1\nslots: 2", "line 2 is not YAML"],
  ['slots: 1\napi-key: "hunter2', "line 2 is not YAML"],
])("%j is refused with its cause", async (config, cause) => {
  const { code, output } = await run(config, ["batch", "rows.csv"]);
  expect(output).toContain(cause);
  expect(output).not.toContain("hunter2");
  expect(code).not.toBe(0);
});
