// Imports that earlier releases left in the cache: a wrong one is made again, and a right one is kept.
import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { readGguf } from "../../dist/model/gguf/reader.js";
import { readWithLaterKeys } from "../../dist/model/hub/import-revision.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { sentenceFiles } from "../support/encoders.js";
import { CHECKPOINTS, checkpointFiles, writeFolder } from "../support/models-checkpoints.js";
import { startHub } from "./mock-hub.js";
import { expectOneLine, scratchFolder } from "./scratch.js";

const config = { ...CHECKPOINTS.llama.config, tie_word_embeddings: true };
const withHead = (rows) => [...rows, ["lm_head.weight", [512, 64]]];
const TIED = await checkpointFiles("llama", { config });
/** The config ties the head, and the checkpoint has one of its own. Release 1 imported these as `TIED`. */
const UNTIED = await checkpointFiles("llama", { config, editRows: withHead });
const UNTIED_SHARDS = await checkpointFiles("llama", { config, editRows: withHead, shards: 2 });
const EMBEDDER = { ...TIED, ...sentenceFiles("mean", 64) };
/** Release 2 imported these as `EMBEDDER`. */
const SHORTENED = { ...EMBEDDER, "config_sentence_transformers.json": { truncate_dim: 8 } };
const LIMITED = {
  ...EMBEDDER,
  "tokenizer_config.json": { ...TIED["tokenizer_config.json"], model_max_length: 9 },
};
const BIDIRECTIONAL = { ...EMBEDDER, "config.json": { ...TIED["config.json"], is_causal: false } };

const PLAIN = await checkpointFiles("llama");
/** Releases 1 and 2 imported this as `PLAIN`. */
const SAMPLED = { ...PLAIN, "generation_config.json": { temperature: 0.6, top_k: 20 } };

async function importPathOf(files) {
  const { path } = await prepareModel(await writeFolder(scratchFolder(), files), {
    cacheDir: scratchFolder(),
  });
  return path;
}

const importOf = async (files) => readFileSync(await importPathOf(files));

/** A cache with one import of `files`, as an earlier release left it: with the bytes that `readAs` gives, and alone. */
async function cacheOf(source, files, readAs = files) {
  const served = { ...files };
  const hub = await startHub({ "acme/m@main": served });
  onTestFinished(hub.close);
  const spec = source === "hub" ? "hf:acme/m" : await writeFolder(scratchFolder(), files);
  const tasks = [];
  const options = {
    cacheDir: scratchFolder(),
    hub: { url: hub.url },
    onProgress: ({ task }) => tasks.push(task),
  };
  const prepare = async (more) => (await prepareModel(spec, { ...options, ...more })).path;
  const path = await prepare();
  for (const name of readdirSync(dirname(path))) rmSync(join(dirname(path), name));
  writeFileSync(path, await importOf(readAs));
  hub.requests.length = tasks.length = 0;
  return { hub, served, tasks, path, prepare };
}

describe.each(["folder", "hub"])("from a %s", (source) => {
  test.each([
    ["an untied head", UNTIED, TIED, /left out its output matrix/],
    ["an untied head in shards", UNTIED_SHARDS, TIED, /left out its output matrix/],
    ["truncate_dim", SHORTENED, EMBEDDER, /ignored some of its settings/],
    ["model_max_length", LIMITED, EMBEDDER, /ignored some of its settings/],
    ["pooling", EMBEDDER, TIED, /ignored some of its settings/],
  ])("an import that lost %s is made again, once", async (_name, files, readAs, notice) => {
    const { hub, tasks, prepare } = await cacheOf(source, files, readAs);
    const paths = await Promise.all([prepare(), prepare()]);
    expect(tasks).toContainEqual(expect.stringMatching(notice));
    expect(tasks.filter((task) => task.startsWith("Imported"))).toHaveLength(1);
    hub.requests.length = tasks.length = 0;
    for (const path of [...paths, await prepare()])
      expect(readFileSync(path).equals(await importOf(files))).toBe(true);
    expect([hub.requests, tasks]).toEqual([[], []]);
  });

  test.each([
    ["a tied decoder", TIED],
    ["an embedder", EMBEDDER],
  ])("the right import of %s is checked once, without its weights, and kept", async (_name, files) => {
    const { hub, tasks, path, prepare } = await cacheOf(source, files);
    const { ino } = statSync(path);
    expect([await prepare(), statSync(path).ino, tasks]).toEqual([path, ino, []]);
    for (const { path: file, headers } of hub.downloads())
      if (file === "model.safetensors") expect(headers.range).toMatch(/^bytes=0-\d{1,4}$/);
    hub.requests.length = 0;
    expect([await prepare(), hub.requests]).toEqual([path, []]);
  });
});

test("an import of what is now refused is refused too", async () => {
  const { served, prepare } = await cacheOf("hub", EMBEDDER);
  Object.assign(served, BIDIRECTIONAL);
  await expectOneLine(prepare(), /hf:acme\/m cannot be imported: its is_causal is false/);
});

test("a right import keeps its weights when the repository has newer ones", async () => {
  const { served, path, prepare } = await cacheOf("hub", TIED);
  Object.assign(served, await checkpointFiles("llama", { config, seed: 2 }));
  expect(await prepare()).toBe(path);
  expect(readFileSync(path).equals(await importOf(TIED))).toBe(true);
});

test("`plateau pull` does not take a wrong import for the newest", async () => {
  const { prepare } = await cacheOf("hub", UNTIED, TIED);
  expect(readFileSync(await prepare({ refresh: true })).equals(await importOf(UNTIED))).toBe(true);
});

test("with no hub, an import opens with a warning, and is checked when the hub is back", async () => {
  const { hub, tasks, path, prepare } = await cacheOf("hub", UNTIED, TIED);
  const warning = expect.stringMatching(/^acme\/m was imported by an earlier release.*could not be checked/);
  const offline = { hub: { url: hub.url, offline: true } };
  expect([await prepare(offline), hub.requests]).toEqual([path, []]);
  hub.refusals.push([502, {}], [401, {}]);
  expect([await prepare(), await prepare(), tasks]).toEqual([path, path, [warning, warning, warning]]);

  const emitWarning = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  onTestFinished(() => emitWarning.mockRestore());
  await prepare({ ...offline, onProgress: undefined });
  expect(emitWarning).toHaveBeenCalledWith(warning);
  expect(readFileSync(await prepare()).equals(await importOf(UNTIED))).toBe(true);
});

describe.each(["folder", "hub"])("an import from a %s that lacks only its sampling defaults", (source) => {
  test("gets those of a fresh one, and keeps its bytes", async () => {
    const { hub, tasks, path, prepare } = await cacheOf(source, SAMPLED, PLAIN);
    expect([await prepare(), tasks]).toEqual([path, []]);
    expect(readFileSync(path).equals(await importOf(PLAIN))).toBe(true);
    expect(readWithLaterKeys(path)).toEqual(readGguf(await importPathOf(SAMPLED)));
    expect(readWithLaterKeys(path).metadata.get("general.sampling.top_k")).toBe(20);
    expect(hub.downloads().map(({ path }) => path)).toEqual(
      source === "hub" ? ["generation_config.json"] : [],
    );

    hub.requests.length = 0;
    expect([await prepare(), hub.requests]).toEqual([path, []]);
  });
});

test("such an import opens offline, and when its repository would now be refused", async () => {
  const { hub, served, tasks, path, prepare } = await cacheOf("hub", SAMPLED, PLAIN);
  expect(await prepare({ hub: { url: hub.url, offline: true } })).toBe(path);
  expect(tasks).toEqual([expect.stringMatching(/left out sampling defaults\. It is used as it is/)]);
  served["config.json"] = { model_type: "next-year" };
  expect(readWithLaterKeys(await prepare()).metadata.has("general.sampling.temp")).toBe(true);
});
