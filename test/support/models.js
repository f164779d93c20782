// Models for tests and benchmarks. Each function gives a path, and makes the file on first use.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { truncate, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import {
  modelContent,
  QWEN3_8B,
  QWEN35_08B,
  recipeOf,
  writeAdapter,
} from "../../dist/check/models/generate.js";
import { HYBRIDS } from "../../dist/check/models/hybrids.js";
import { quantize } from "../../dist/engine/quantize.js";
import { aligned, tensorBytes } from "../../dist/model/gguf/format.js";
import { encodeHeader, writeGguf } from "../../dist/model/gguf/writer.js";
import { cachedFile } from "../../dist/model/hub/cache.js";
import { HubClient } from "../../dist/model/hub/client.js";
import { download } from "../../dist/model/hub/download.js";
import { hubAccess } from "../../dist/model/hub/environment.js";
import { parseHubName } from "../../dist/model/hub/name.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { makeOnce } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { ON_GPU } from "./device.js";
import { TEST_ARCHITECTURES } from "./models-architectures.js";
import { VOCABULARIES } from "./models-vocabulary.js";

/** A short name for some values, and for all the code that generates models, so that no stale file is ever used. */
export function generatorDigest(values) {
  const hash = createHash("sha256").update(JSON.stringify(values));
  for (const [folder, pattern] of [
    [import.meta.dirname, /^models.*\.js$/],
    [join(import.meta.dirname, "../../dist/check/models"), /\.js$/],
  ]) {
    for (const file of readdirSync(folder).filter((name) => pattern.test(name)))
      hash.update(readFileSync(join(folder, file)));
  }
  return hash.digest("hex").slice(0, 16);
}

const generatedFile = (name, recipe, make) =>
  cachedFile(join(defaultCacheDir(), "generated", generatorDigest(recipe), `${name}.gguf`), make);

/** The header, and then a hole: every weight reads as zero, and takes no disk. */
async function writeSparse(path, metadata, tensors) {
  const header = encodeHeader(metadata, tensors);
  const sizes = [header.length, ...[...tensors.values()].map(tensorBytes)];
  await writeFile(path, header);
  await truncate(
    path,
    sizes.reduce((sum, bytes) => sum + aligned(bytes), 0),
  );
}

/**
 * A GGUF with seeded random weights, served as `name`. The options are a `Recipe` (src/check/models/generate.ts),
 * with `vocabulary` ("tiny", "thinking", "qwen2" or "llama-spm") and `sparse`.
 */
export function generatedModel({ name = "generated", vocabulary = "tiny", sparse = false, ...options } = {}) {
  const recipe = recipeOf(options);
  // A GPU has no flash attention for small heads, so they would test a path that real models do not take.
  if (ON_GPU && !options.headSize) recipe.headSize = Math.max(64, recipe.headSize);
  return generatedFile(name, { recipe, vocabulary, sparse }, async (draft) => {
    const layout = TEST_ARCHITECTURES[recipe.architecture](recipe);
    const { metadata, tensors } = modelContent(
      recipe,
      layout,
      await VOCABULARIES[vocabulary](recipe.vocabularySize),
    );
    await (sparse ? writeSparse : writeGguf)(draft, metadata, tensors);
  });
}

/** Q8_0, with four query heads to two KV heads. Real models have heads of 64 or 128. */
export const headsModel = (headSize, options) =>
  generatedModel({
    name: `heads-${headSize}`,
    width: 128,
    heads: 4,
    kvHeads: 2,
    headSize,
    type: "Q8_0",
    ...options,
  });

/** Qwen3-8B's shapes in Q8_0: 1.2 GiB, and 0.2 more for each layer. `sparse` suits a device that computes nothing. */
export const model8b = ({ layers = QWEN3_8B.layers, ...options } = {}) =>
  generatedModel({ name: "8b-shaped", ...QWEN3_8B, layers, ...options });

/** 512 tokens: 0 to 255 are bytes, then come words, and 507 to 511 are the added tokens. */
export const tinyModel = () => generatedModel({ name: "tiny" });

export const wideVocabularyModel = () =>
  generatedModel({ name: "wide", width: 128, heads: 4, vocabulary: "qwen2", type: "Q8_0", context: 32_768 });

export const tinyMixtral = () => generatedModel({ name: "tiny-mixtral", experts: 4, kvHeads: 1 });

/** Every other layer sees only the last 16 tokens. */
export const slidingWindowModel = () =>
  generatedModel({ name: "tiny-gemma2", architecture: "gemma2", slidingWindow: 16 });

export const HYBRID_ARCHITECTURES = Object.keys(HYBRIDS);

/** Four layers, some of which keep a state. F32, unless `type` is "Q8_0". */
export const hybridModel = (architecture = "qwen35", options = {}) =>
  generatedModel({
    name: `tiny-${architecture}`,
    architecture,
    layers: 4,
    width: 128,
    // A quarter of each of Qwen3.5's heads is rotated, and LFM2's heads must add up to its width.
    headSize: 64,
    kvHeads: 1,
    experts: architecture === "qwen35moe" ? 4 : 0,
    ...options,
  });

/** Qwen3.5-0.8B's shapes in Q8_0. Text splits into about as many tokens as it does for the real one. */
export const hybridModel08b = (options) =>
  generatedModel({ name: "qwen3.5-0.8b-shaped", ...QWEN35_08B, vocabulary: "qwen2", ...options });

/** A LoRA adapter for `tinyModel`, or for the `base` given, strong enough to change greedy output. */
export async function tinyAdapter(seed = 1, { base, rank = 4 } = {}) {
  const basePath = base ?? (await tinyModel());
  return generatedFile(`adapter-${seed}`, { seed, basePath, rank }, (draft) =>
    writeAdapter(draft, basePath, { seed, rank }),
  );
}

/** A generated F32 model, as llama.cpp's quantizer stores it in `type`. */
export const quantizedModel = (path, type) =>
  generatedFile(type, { path, type }, (draft) => quantize(path, draft, type));

async function fromHub(spec) {
  return (await prepareModel(spec, { quantize })).path;
}

/** Real weights, downloaded and imported by the product. Ask for "F32" to compare with transformers. */
export const realModel = (quant = "Q8_0") => fromHub(`hf:HuggingFaceTB/SmolLM2-135M-Instruct:${quant}`);

/** A folder with those files of a repository whose paths match. */
export async function hubFolder(repository, pattern) {
  const folder = join(defaultCacheDir(), "test-checkpoints", basename(repository));
  await makeOnce(`${folder}.ready`, async () => {
    const hub = new HubClient(parseHubName(`hf:${repository}`), hubAccess());
    const wanted = (await hub.files()).filter(({ path }) => pattern.test(path));
    for (const file of wanted) await download(hub, file, join(folder, file.path));
    await hub.close();
    await writeFile(`${folder}.ready`, "");
  });
  return folder;
}

/** The checkpoint that `realModel` is made from. */
export const realCheckpoint = () =>
  hubFolder("HuggingFaceTB/SmolLM2-135M-Instruct", /^(config|model|tokenizer\w*)\.(json|safetensors)$/);

export const smolLm2Large = (quant = "Q8_0") => fromHub(`hf:HuggingFaceTB/SmolLM2-1.7B-Instruct:${quant}`);

export const t5Model = (quant = "F32") => fromHub(`hf:google/flan-t5-small:${quant}`);
