// Llama, InternLM3, Mistral, Mixtral, Qwen2, Qwen3 and SmolLM3: one decoder, with small differences.
import Type, { type Static } from "typebox";
import { Layers, Positive, Size } from "../checkpoint/config-numbers.js";
import { readJson } from "../checkpoint/json-file.js";
import { NotImportable } from "../checkpoint/refusal.js";
import { type Family, layerWeights } from "./family.js";
import { RopeFields, readRope } from "./rope.js";
import type { SentenceSettings } from "./sentence-transformers/settings.js";
import { vector } from "./tensors.js";

/** Each `model_type`, with the defaults that transformers gives it. */
const DECODERS = {
  llama: { architecture: "llama", ropeBase: 1e4, epsilon: 1e-6 },
  internlm3: { architecture: "llama", ropeBase: 1e4, epsilon: 1e-6 },
  mistral: { architecture: "llama", ropeBase: 1e4, epsilon: 1e-6 },
  mixtral: { architecture: "llama", ropeBase: 1e6, epsilon: 1e-5 },
  qwen2: { architecture: "qwen2", ropeBase: 1e4, epsilon: 1e-6 },
  qwen3: { architecture: "qwen3", ropeBase: 1e4, epsilon: 1e-6 },
  smollm3: { architecture: "smollm3", ropeBase: 2e6, epsilon: 1e-6 },
} as const;

type DecoderType = keyof typeof DECODERS;

export const DECODER_TYPES = Object.keys(DECODERS);

export const isDecoderType = (type: string): type is DecoderType => Object.hasOwn(DECODERS, type);

const Config = Type.Object({
  hidden_size: Size,
  intermediate_size: Size,
  num_hidden_layers: Layers,
  num_attention_heads: Size,
  num_key_value_heads: Type.Optional(Size),
  head_dim: Type.Optional(Size),
  hidden_act: Type.Optional(Type.String()),
  rms_norm_eps: Type.Optional(Positive),
  tie_word_embeddings: Type.Optional(Type.Boolean()),
  is_causal: Type.Optional(Type.Boolean()),
  use_bidirectional_attention: Type.Optional(Type.Boolean()),
  sliding_window: Type.Optional(Type.Integer()),
  use_sliding_window: Type.Optional(Type.Boolean()),
  num_local_experts: Type.Optional(Size),
  num_experts_per_tok: Type.Optional(Size),
  no_rope_layers: Type.Optional(Type.Array(Type.Integer())),
  no_rope_layer_interval: Type.Optional(Size),
  ...RopeFields,
});

/** llama.cpp runs these architectures with full attention, which equals sliding-window attention only for texts within the window. */
function windowTokens(type: DecoderType, config: Static<typeof Config>): number {
  const slides =
    type.startsWith("qwen") || type === "smollm3"
      ? config.use_sliding_window
      : type === "mistral" || type === "mixtral";
  return (slides && config.sliding_window) || Number.POSITIVE_INFINITY;
}

/** llama.cpp leaves RoPE out of every fourth layer of a SmolLM3. In `no_rope_layers`, a 0 marks such a layer. */
function checkLayersWithoutRope(configPath: string, config: Static<typeof Config>): void {
  const { no_rope_layers: listed, no_rope_layer_interval: interval = 4 } = config;
  for (let layer = 1; layer <= config.num_hidden_layers; layer++) {
    const hasRope = listed ? listed[layer - 1] !== 0 : layer % interval !== 0;
    if (hasRope !== (layer % 4 !== 0))
      throw new NotImportable(configPath, "its layers without RoPE are not every fourth");
  }
}

export function decoderFamily(type: DecoderType, configPath: string, sentence: SentenceSettings): Family {
  const config = readJson(configPath, Config);
  const { architecture, ropeBase, epsilon } = DECODERS[type];
  if (type === "smollm3") {
    config.tie_word_embeddings ??= true;
    checkLayersWithoutRope(configPath, config);
  }
  const activation = config.hidden_act ?? "silu";
  if (activation !== "silu") throw new NotImportable(configPath, `its activation is ${activation}, not silu`);
  if (config.is_causal === false || config.use_bidirectional_attention) {
    const setting = config.is_causal === false ? "is_causal is false" : "use_bidirectional_attention is true";
    throw new NotImportable(
      configPath,
      `its ${setting}, and Plateau runs a decoder with causal attention only`,
    );
  }

  const headSize =
    config.head_dim ?? (type === "qwen3" ? 128 : config.hidden_size / config.num_attention_heads);
  if (headSize % 2 !== 0 || headSize > 4096)
    throw new Error(`${configPath}: a head cannot have size ${headSize}.`);
  const rope = readRope(configPath, config, ropeBase, headSize);
  if (rope.divisors && architecture !== "llama") {
    throw new NotImportable(configPath, `llama3 RoPE scaling does not apply to ${type}`);
  }
  const experts = type === "mixtral" ? (config.num_local_experts ?? 8) : undefined;
  const expertsUsed = experts && (config.num_experts_per_tok ?? 2);
  const { hidden_size: width, intermediate_size: inner, num_attention_heads: heads } = config;
  const kvHeads = config.num_key_value_heads ?? heads;
  const embeds = sentence.poolingType !== undefined;
  const ofExperts = experts ? "_exps" : "";
  const layer: Record<string, number[]> = {
    attn_norm: [width],
    attn_q: [heads * headSize, width],
    attn_k: [kvHeads * headSize, width],
    attn_v: [kvHeads * headSize, width],
    attn_output: [width, heads * headSize],
    ffn_norm: [width],
    [`ffn_gate${ofExperts}`]: [inner, width],
    [`ffn_up${ofExperts}`]: [inner, width],
    [`ffn_down${ofExperts}`]: [width, inner],
  };

  return {
    architecture,
    headSize,
    keys: {
      context_length: Math.min(rope.contextTokens, windowTokens(type, config), sentence.longestInput),
      pooling_type: sentence.poolingType,
      embedding_length: width,
      block_count: config.num_hidden_layers,
      feed_forward_length: inner,
      expert_count: experts,
      expert_used_count: expertsUsed,
      "attention.head_count": heads,
      "attention.head_count_kv": kvHeads,
      "attention.key_length": headSize,
      "attention.value_length": headSize,
      "attention.layer_norm_rms_epsilon": { f32: config.rms_norm_eps ?? epsilon },
      ...rope.keys,
    },
    // An embedding model is saved without its head, and so without the "model." that sets the rest apart.
    moduleName: (stored) => (embeds && !/^(model|lm_head)\b/.test(stored) ? `model.${stored}` : stored),
    required: [
      "output_norm.weight",
      ...(config.tie_word_embeddings || embeds ? [] : ["output.weight"]),
      ...layerWeights("blk", config.num_hidden_layers, Object.keys(layer)),
    ],
    tiesHead: config.tie_word_embeddings,
    shapeOf: (name) => layer[name.replace(/^blk\.\d+\./, "")],
    finish(tensors) {
      if (rope.divisors) tensors.set("rope_freqs.weight", vector(rope.divisors));
    },
  };
}
