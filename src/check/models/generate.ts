// Writes models and adapters with seeded random weights. The same recipe always gives the same bytes.
import { readGguf } from "../../model/gguf/reader.js";
import { type Metadata, type TensorData, writeGguf } from "../../model/gguf/writer.js";
import { ARCHITECTURES, describeModel } from "./architectures.js";
import type { Dimensions, Layout } from "./layers.js";
import { CHAT_TEMPLATE, TINY_SIZE, tinyVocabulary, type Vocabulary } from "./vocabulary.js";
import { randomTensors, type TensorRow, type WeightOptions } from "./weights.js";

export interface Recipe extends Dimensions, WeightOptions {
  architecture: keyof typeof ARCHITECTURES;
  vocabularySize: number;
  /** null leaves the template out. */
  chatTemplate: string | null;
  seed: number;
}

/** Qwen3-8B's shapes: 8.1 GiB in Q8_0, and 15.3 in BF16. */
export const QWEN3_8B = {
  architecture: "qwen3",
  layers: 36,
  width: 4096,
  heads: 32,
  kvHeads: 8,
  headSize: 128,
  feedForwardWidth: 12_288,
  context: 40_960,
  vocabularySize: 151_936,
  type: "Q8_0",
  tiled: true,
} satisfies Partial<Recipe>;

/** Qwen3.5-0.8B's shapes: 0.75 GiB in Q8_0, and 19 MiB of state for each sequence. */
export const QWEN35_08B = {
  architecture: "qwen35",
  layers: 24,
  attentionInterval: 4,
  width: 1024,
  heads: 8,
  kvHeads: 2,
  headSize: 256,
  stateSize: 128,
  stateGroups: 16,
  feedForwardWidth: 3584,
  tied: true,
  context: 262_144,
  vocabularySize: 248_320,
  type: "Q8_0",
  tiled: true,
} satisfies Partial<Recipe>;

/** What is left out is as in a two-layer Llama of width 64. */
export function recipeOf(options: Partial<Recipe>): Recipe {
  const { width = 64, heads = 2 } = options;
  return {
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
    vocabularySize: TINY_SIZE,
    chatTemplate: CHAT_TEMPLATE,
    type: "F32",
    seed: 1,
    ...options,
  };
}

export function modelContent(
  recipe: Recipe,
  layout: Layout = ARCHITECTURES[recipe.architecture](recipe),
  vocabulary: Vocabulary = tinyVocabulary(recipe.vocabularySize),
): { metadata: Metadata; tensors: Map<string, TensorData> } {
  const { metadata, rows } = describeModel(recipe, layout, vocabulary["tokenizer.ggml.tokens"].length);
  return {
    metadata: { ...metadata, ...vocabulary, "tokenizer.chat_template": recipe.chatTemplate ?? undefined },
    tensors: randomTensors(recipe.seed, rows, recipe),
  };
}

export async function writeModel(path: string, options: Partial<Recipe>): Promise<void> {
  const { metadata, tensors } = modelContent(recipeOf(options));
  await writeGguf(path, metadata, tensors);
}

/** A LoRA adapter for the model at `basePath`, strong enough to change greedy output. */
export async function writeAdapter(
  path: string,
  basePath: string,
  { seed = 1, rank = 4 } = {},
): Promise<void> {
  const { metadata, shapes } = readGguf(basePath);
  const rows = [...shapes]
    .filter(([name]) => /\.(attn_[qv]|attn_qkv|ssm_in|in_proj|ffn_down)\.weight$/.test(name))
    .flatMap(([name, [outputs = 0, inputs = 0]]): TensorRow[] => [
      [`${name}.lora_a`, [rank, inputs]],
      [`${name}.lora_b`, [outputs, rank]],
    ]);
  const keys = {
    "general.architecture": String(metadata.get("general.architecture")),
    "general.type": "adapter",
    "adapter.type": "lora",
    "adapter.lora.alpha": { f32: rank },
  };
  await writeGguf(path, keys, randomTensors(seed, rows));
}
