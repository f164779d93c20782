// Models for tests and benchmarks. Each function gives a path, and makes the file on first use.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { quantize } from "../../dist/engine/quantize.js";
import { readGguf } from "../../dist/model/gguf/reader.js";
import { writeGguf } from "../../dist/model/gguf/writer.js";
import { cachedFile } from "../../dist/model/hub/cache.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { describeModel } from "./models-architectures.js";
import { CHAT_TEMPLATE, VOCABULARIES } from "./models-vocabulary.js";
import { randomTensors } from "./models-weights.js";

const GENERATORS = ["models.js", "models-architectures.js", "models-vocabulary.js", "models-weights.js"];

/** Keyed by the recipe and by the code that follows it, so that no stale file is ever used. */
function generatedFile(name, recipe, make) {
  const hash = createHash("sha256").update(JSON.stringify(recipe));
  for (const file of GENERATORS) hash.update(readFileSync(new URL(file, import.meta.url)));
  return cachedFile(
    join(defaultCacheDir(), "generated", hash.digest("hex").slice(0, 16), `${name}.gguf`),
    make,
  );
}

/**
 * A GGUF with seeded random weights, served as `name`. `vocabulary` is "tiny", "qwen2" or "llama-spm";
 * `type` is "F32" or "Q8_0"; a `chatTemplate` of null leaves the template out.
 */
export function generatedModel(options = {}) {
  const { name = "generated", width = 64, heads = 2 } = options;
  const recipe = {
    architecture: "llama",
    layers: 2,
    width,
    heads,
    kvHeads: heads,
    headSize: width / heads,
    feedForwardWidth: 2 * width,
    experts: 0,
    tied: false,
    context: 8192,
    vocabulary: "tiny",
    chatTemplate: CHAT_TEMPLATE,
    type: "F32",
    seed: 1,
    ...options,
  };
  return generatedFile(name, recipe, async (draft) => {
    const vocabulary = await VOCABULARIES[recipe.vocabulary]();
    const { metadata, rows } = describeModel(recipe, vocabulary["tokenizer.ggml.tokens"].length);
    const template = { "tokenizer.chat_template": recipe.chatTemplate ?? undefined };
    await writeGguf(
      draft,
      { ...metadata, ...vocabulary, ...template },
      randomTensors(recipe.seed, rows, recipe.type),
    );
  });
}

/** 512 tokens: 0 to 255 are bytes, then come words, and 507 to 511 are the added tokens. */
export const tinyModel = () => generatedModel({ name: "tiny" });

export const wideVocabularyModel = () =>
  generatedModel({ name: "wide", width: 128, heads: 4, vocabulary: "qwen2", type: "Q8_0", context: 32_768 });

export const tinyMixtral = () => generatedModel({ name: "tiny-mixtral", experts: 4, kvHeads: 1 });

/** Every other layer sees only the last 16 tokens. */
export const slidingWindowModel = () =>
  generatedModel({ name: "tiny-gemma2", architecture: "gemma2", slidingWindow: 16 });

export const recurrentModel = () => generatedModel({ name: "tiny-mamba", architecture: "mamba" });

/** A LoRA adapter for `tinyModel`, or for the `base` given, strong enough to change greedy output. */
export async function tinyAdapter(seed = 1, { base, rank = 4 } = {}) {
  const basePath = base ?? (await tinyModel());
  return generatedFile(`adapter-${seed}`, { seed, basePath, rank }, async (draft) => {
    const { metadata, shapes } = readGguf(basePath);
    const rows = [...shapes]
      .filter(([name]) => /\.(attn_[qv]|ffn_down)\.weight$/.test(name))
      .flatMap(([name, [outputs, inputs]]) => [
        [`${name}.lora_a`, [rank, inputs]],
        [`${name}.lora_b`, [outputs, rank]],
      ]);
    const keys = {
      "general.architecture": metadata.get("general.architecture"),
      "general.type": "adapter",
      "adapter.type": "lora",
      "adapter.lora.alpha": { f32: rank },
    };
    await writeGguf(draft, keys, randomTensors(seed, rows));
  });
}

/** A generated F32 model, as llama.cpp's quantizer stores it in `type`. */
export const quantizedModel = (path, type) =>
  generatedFile(type, { path, type }, (draft) => quantize(path, draft, type));

async function fromHub(spec) {
  return (await prepareModel(spec, { quantize })).path;
}

/** Real weights, downloaded and imported by the product. Ask for "F32" to compare with transformers. */
export const realModel = (quant = "Q8_0") => fromHub(`hf:HuggingFaceTB/SmolLM2-135M-Instruct:${quant}`);

export const defaultModel = (quant = "Q8_0") => fromHub(`hf:HuggingFaceTB/SmolLM2-1.7B-Instruct:${quant}`);

export const t5Model = (quant = "F32") => fromHub(`hf:google/flan-t5-small:${quant}`);
