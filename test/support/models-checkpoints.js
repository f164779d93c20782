// Hugging Face folders with seeded random weights: tiny checkpoints, and PEFT adapters for them and for real models.
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { makeOnce } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { generatorDigest } from "./models.js";
import { checkpointRows, safetensorsFile } from "./models-safetensors.js";
import { TOKENIZERS } from "./models-tokenizers.js";

const DECODER = {
  hidden_size: 64,
  intermediate_size: 96,
  num_hidden_layers: 2,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  max_position_embeddings: 1024,
  rms_norm_eps: 1e-5,
};
/** For checkpoints that are there for their tokenizer. */
const NARROW = {
  ...DECODER,
  hidden_size: 16,
  num_attention_heads: 1,
  num_key_value_heads: 1,
  tie_word_embeddings: true,
};
const LLAMA3_ROPE = {
  factor: 8,
  low_freq_factor: 1,
  high_freq_factor: 4,
  original_max_position_embeddings: 64,
};

/** Between them they have every number type, every kind of RoPE scaling in both spellings, and shards. */
export const CHECKPOINTS = {
  llama: { config: { ...DECODER, model_type: "llama", attention_bias: true, mlp_bias: true } },
  "llama-3": {
    config: {
      ...{ ...DECODER, model_type: "llama", tie_word_embeddings: true },
      ...{ rope_theta: 500, rope_scaling: { rope_type: "llama3", ...LLAMA3_ROPE } },
    },
    dtype: "BF16",
    shards: 3,
  },
  "llama-linear": {
    config: { ...DECODER, model_type: "llama", rope_scaling: { type: "linear", factor: 2 } },
  },
  internlm3: {
    config: {
      ...DECODER,
      model_type: "internlm3",
      rope_theta: 5e7,
      rope_scaling: { rope_type: "dynamic", factor: 6 },
    },
    dtype: "BF16",
  },
  mistral: { config: { ...DECODER, model_type: "mistral", head_dim: 32, sliding_window: 128 }, dtype: "F16" },
  mixtral: {
    config: { ...DECODER, model_type: "mixtral", num_local_experts: 4, num_experts_per_tok: 2 },
    shards: 2,
  },
  qwen2: { config: { ...DECODER, model_type: "qwen2", sliding_window: 8, use_sliding_window: false } },
  "qwen2-yarn": {
    config: {
      ...{ ...DECODER, model_type: "qwen2", max_position_embeddings: 256 },
      rope_parameters: {
        rope_type: "yarn",
        rope_theta: 1000,
        factor: 4,
        original_max_position_embeddings: 64,
      },
    },
  },
  qwen3: { config: { ...DECODER, model_type: "qwen3", head_dim: 32, rope_theta: 1e6 }, dtype: "BF16" },
  t5: {
    config: {
      ...{
        model_type: "t5",
        d_model: 64,
        d_ff: 96,
        d_kv: 16,
        num_heads: 4,
        num_layers: 3,
        num_decoder_layers: 2,
      },
      ...{ feed_forward_proj: "relu", decoder_start_token_id: 0 },
    },
    tokenizer: "unigram",
  },
  "qwen2-tokenizer": { config: { ...NARROW, model_type: "qwen2" }, tokenizer: "qwen2" },
  "llama3-tokenizer": { config: { ...NARROW, model_type: "llama" }, tokenizer: "llama3" },
  "llama2-tokenizer": { config: { ...NARROW, model_type: "llama" }, tokenizer: "llama2" },
  "mistral-tokenizer": { config: { ...NARROW, model_type: "llama" }, tokenizer: "mistral" },
  "internlm3-tokenizer": { config: { ...NARROW, model_type: "internlm3" }, tokenizer: "internlm3" },
  ...Object.fromEntries(
    ["qwen35", "gpt-oss", "tekken", "minicpm5", "lfm2", "granite4", "gemma3", "gemma4"].map((tokenizer) => [
      `${tokenizer}-tokenizer`,
      { config: { ...NARROW, model_type: "llama" }, tokenizer },
    ]),
  ),
};

const SMOLLM2 = {
  ...{ model_type: "llama", hidden_size: 576, intermediate_size: 1536 },
  ...{ num_hidden_layers: 30, num_attention_heads: 9, num_key_value_heads: 3 },
};
const FLAN_T5_SMALL = {
  ...{ model_type: "t5", d_model: 512, d_ff: 1024, d_kv: 64, num_heads: 6 },
  ...{ num_layers: 8, num_decoder_layers: 8, feed_forward_proj: "gated-gelu" },
};
const PROJECTIONS = ["q", "k", "v", "o", "gate", "up", "down"].map((name) => `${name}_proj`);

/** `gain` is the size of the change. Each is large enough to move scores far past the tolerance. */
export const ADAPTERS = {
  smollm2: { base: SMOLLM2, gain: 0.3, config: { r: 8, lora_alpha: 16, target_modules: PROJECTIONS } },
  "flan-t5": {
    base: FLAN_T5_SMALL,
    gain: 0.4,
    config: { r: 16, lora_alpha: 32, target_modules: ["q", "v"] },
  },
  llama: {
    base: { ...CHECKPOINTS.llama.config, vocab_size: 512 },
    gain: 0.2,
    dtype: "BF16",
    config: {
      ...{ r: 4, lora_alpha: 6, use_rslora: true, target_modules: [...PROJECTIONS, "lm_head"] },
      ...{ rank_pattern: { k_proj: 2 }, alpha_pattern: { "layers.1.self_attn.q_proj": 12 } },
    },
  },
  qwen3: {
    base: CHECKPOINTS.qwen3.config,
    gain: 0.3,
    config: { r: 4, lora_alpha: 8, target_modules: PROJECTIONS },
  },
  t5: {
    base: CHECKPOINTS.t5.config,
    gain: 0.3,
    config: { r: 4, lora_alpha: 4, target_modules: ["q", "k", "v", "o", "wi", "wo"] },
  },
};

function weightFiles(rows, { dtype, shards = 1, seed }) {
  if (shards === 1) return { "model.safetensors": safetensorsFile(rows, { dtype, seed }) };
  const shardOf = (index) => `model-0000${1 + (index % shards)}-of-0000${shards}.safetensors`;
  const weight_map = Object.fromEntries(rows.map(([name], index) => [name, shardOf(index)]));
  const shard = (file) =>
    safetensorsFile(
      rows.filter(([name]) => weight_map[name] === file),
      { dtype, seed },
    );
  return {
    "model.safetensors.index.json": { metadata: {}, weight_map },
    ...Object.fromEntries([...new Set(Object.values(weight_map))].map((file) => [file, shard(file)])),
  };
}

/** A checkpoint's files by name, for a test to change: a Buffer, or a value to be written as JSON. */
export async function checkpointFiles(name, changes = {}) {
  const { tokenizer = "tiny", editRows = (rows) => rows, ...recipe } = { ...CHECKPOINTS[name], ...changes };
  const { size, json, model, config: settings } = await TOKENIZERS[tokenizer]();
  const eos_token_id = json?.added_tokens.find((token) => token.content === settings.eos_token).id ?? 2;
  const config = { ...recipe.config, vocab_size: size, bos_token_id: null, eos_token_id };
  return {
    "config.json": config,
    ...(json ? { "tokenizer.json": { version: "1.0", ...json } } : { "tokenizer.model": model }),
    "tokenizer_config.json": settings,
    ...weightFiles(editRows(checkpointRows(config)), recipe),
  };
}

export function adapterFiles(name, { editRows = (rows) => rows } = {}) {
  const { base, gain, dtype, config } = ADAPTERS[name];
  const rows = checkpointRows(base).flatMap(([tensor, [outputs, inputs]]) => {
    const [, module, last] = /^((?:.*\.)?(\w+))\.weight$/.exec(tensor) ?? [];
    if (!config.target_modules.includes(last)) return [];
    const rank = config.rank_pattern?.[last] ?? config.r;
    return [
      [`base_model.model.${module}.lora_A.weight`, [rank, inputs]],
      [`base_model.model.${module}.lora_B.weight`, [outputs, rank], gain],
    ];
  });
  const task_type = base.model_type === "t5" ? "SEQ_2_SEQ_LM" : "CAUSAL_LM";
  return {
    "adapter_config.json": { peft_type: "LORA", task_type, ...config },
    "adapter_model.safetensors": safetensorsFile(editRows(rows), { dtype }),
  };
}

export const fileBytes = (content) =>
  Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));

/** A file whose content is undefined is left out. */
export async function writeFolder(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, name)), { recursive: true });
    if (content !== undefined) await writeFile(join(folder, name), fileBytes(content));
  }
  return folder;
}

function generatedFolder(name, files) {
  const folder = join(defaultCacheDir(), "generated", generatorDigest([]), name);
  return makeOnce(folder, async () => {
    await rm(`${folder}.draft`, { recursive: true, force: true });
    await rename(await writeFolder(`${folder}.draft`, await files()), folder);
  });
}

export const checkpoint = (name) => generatedFolder(name, () => checkpointFiles(name));

export const peftAdapter = (name) => generatedFolder(`${name}-lora`, () => adapterFiles(name));
