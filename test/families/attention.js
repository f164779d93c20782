// The recipes of the families that have attention in every layer. checkpoints.js says what their fields mean.

const DECODER = {
  ...{
    vocab_size: 512,
    hidden_size: 64,
    intermediate_size: 96,
    num_hidden_layers: 2,
    max_position_embeddings: 1024,
  },
  ...{
    num_attention_heads: 4,
    num_key_value_heads: 2,
    bos_token_id: null,
    eos_token_id: 509,
    pad_token_id: null,
  },
};
const WINDOW = { sliding_window: 8 };
const MIXTRAL = { ...DECODER, model_type: "mixtral", num_local_experts: 4, num_experts_per_tok: 2 };
const QWEN3_EXPERTS = {
  ...{ ...DECODER, model_type: "qwen3_moe", head_dim: 32, rope_theta: 1e6 },
  ...{ num_experts: 4, num_experts_per_tok: 2, moe_intermediate_size: 32, norm_topk_prob: true },
};

const GEMMA = { ...DECODER, ...WINDOW, head_dim: 32, bos_token_id: 2, eos_token_id: 1, pad_token_id: 0 };
const EMBEDDINGS = [/embed_tokens/, { deviation: 0.2 }];
/** Gemma 3's norms add 1. */
const GEMMA3 = { tokenizer: "tinyGemma", spreads: [EMBEDDINGS, [/norm/, { deviation: 0.1 }]] };
/** Gemma 4 does not scale its attention, so its queries start small. */
const GEMMA4 = {
  tokenizer: "tinyGemma",
  spreads: [
    EMBEDDINGS,
    [/q_norm/, { mean: 0.3, deviation: 0.03 }],
    [/scale$|scalar$/, { mean: 1, deviation: 0.2 }],
    [/router\.proj/, { deviation: 2 }],
  ],
};
const [SLIDING, FULL] = ["sliding_attention", "full_attention"];
const GEMMA4_TEXT = {
  ...{
    ...GEMMA,
    model_type: "gemma4_text",
    num_hidden_layers: 4,
    layer_types: [SLIDING, FULL, SLIDING, FULL],
  },
  ...{
    global_head_dim: 64,
    hidden_size_per_layer_input: 0,
    num_kv_shared_layers: 0,
    final_logit_softcapping: 10.5,
  },
  rope_parameters: {
    sliding_attention: { rope_type: "default", rope_theta: 100 },
    full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25, rope_theta: 1000 },
  },
};
const KEYS_AS_VALUES = { attention_k_eq_v: true, num_global_key_value_heads: 1 };
const TOWER = { hidden_size: 32, intermediate_size: 32, num_hidden_layers: 1, num_attention_heads: 2 };

const GPT_OSS = {
  ...{
    ...DECODER,
    ...WINDOW,
    model_type: "gpt_oss",
    head_dim: 64,
    num_local_experts: 4,
    num_experts_per_tok: 2,
  },
  ...{ max_position_embeddings: 131_072, rope_theta: 150_000 },
  rope_scaling: { rope_type: "yarn", factor: 32, truncate: false, original_max_position_embeddings: 4096 },
};
/** YaRN makes attention sharper by itself. */
const GPT_OSS_SPREADS = [
  [/[qk]_proj\.weight/, { deviation: 0.11 }],
  [/sinks/, { mean: 1, deviation: 1 }],
];

/** A matrix of experts becomes its codes and its exponents, with a row for each output. */
function inMxfp4(shapes) {
  const packed = ([name, shape]) => {
    if (!/experts\.\w+_proj$/.test(name)) return [[name, shape]];
    const blocks = [shape[0], shape[2], shape[1] / 32];
    return [
      [`${name}_blocks`, [...blocks, 16]],
      [`${name}_scales`, blocks],
    ];
  };
  return Object.fromEntries(Object.entries(shapes).flatMap(packed));
}

export const ATTENTION_RECIPES = {
  smollm3: { config: { ...DECODER, model_type: "smollm3", num_hidden_layers: 5 } },
  // A Llama whose heads are wider than the model.
  minicpm5: { config: { ...DECODER, model_type: "llama", head_dim: 32, rope_theta: 5e6 }, asWritten: true },
  // llama.cpp's converter knows only the published names of Mixtral's experts.
  "mixtral-fused": { config: MIXTRAL, fused: true, converts: false },
  // llama.cpp's converter drops the windows of these three.
  "mistral-window": { config: { ...DECODER, ...WINDOW, model_type: "mistral" }, converts: false },
  "mixtral-window": { config: { ...MIXTRAL, ...WINDOW }, asWritten: true, converts: false },
  "qwen3-window": {
    config: {
      ...DECODER,
      ...WINDOW,
      model_type: "qwen3",
      head_dim: 32,
      use_sliding_window: true,
      max_window_layers: 1,
    },
    ...{ asWritten: true, converts: false },
  },
  "qwen3-experts": { config: QWEN3_EXPERTS, asWritten: true },
  "qwen3-experts-fused": { config: QWEN3_EXPERTS, fused: true },

  gemma3: {
    ...GEMMA3,
    config: { ...GEMMA, model_type: "gemma3_text", num_hidden_layers: 7, query_pre_attn_scalar: 32 },
  },
  "gemma3-with-tower": {
    ...GEMMA3,
    asWritten: true,
    config: {
      model_type: "gemma3",
      mm_tokens_per_image: 4,
      text_config: {
        ...{ ...GEMMA, model_type: "gemma3_text", num_hidden_layers: 6, query_pre_attn_scalar: 32 },
        rope_scaling: { rope_type: "linear", factor: 8 },
      },
      vision_config: {
        ...TOWER,
        model_type: "siglip_vision_model",
        image_size: 8,
        patch_size: 4,
        vision_use_head: false,
      },
    },
  },
  // llama.cpp's converter drops the scale of the queries, a pattern other than 6, and the older name of the local base.
  "gemma3-unusual": {
    ...{ ...GEMMA3, asWritten: true, converts: false },
    config: {
      ...{ ...GEMMA, model_type: "gemma3_text", num_hidden_layers: 3, query_pre_attn_scalar: 16 },
      ...{
        sliding_window_pattern: 2,
        rope_theta: 1000,
        rope_local_base_freq: 100,
        final_logit_softcapping: 10.5,
      },
    },
  },

  "gemma4-dense": { ...GEMMA4, config: { ...GEMMA4_TEXT, ...KEYS_AS_VALUES } },
  "gemma4-experts": {
    ...{ ...GEMMA4, asWritten: true },
    config: {
      ...GEMMA4_TEXT,
      ...KEYS_AS_VALUES,
      enable_moe_block: true,
      num_experts: 4,
      top_k_experts: 2,
      moe_intermediate_size: 32,
    },
  },
  "gemma4-e-series": {
    ...GEMMA4,
    asWritten: true,
    config: {
      model_type: "gemma4",
      text_config: {
        ...{ ...GEMMA4_TEXT, num_kv_shared_layers: 2, use_double_wide_mlp: true },
        ...{ hidden_size_per_layer_input: 32, vocab_size_per_layer_input: 512 },
      },
      vision_config: {
        ...TOWER,
        num_key_value_heads: 2,
        head_dim: 16,
        position_embedding_size: 16,
        patch_size: 4,
      },
    },
    // The published checkpoints also have keys and values for the layers that share KV.
    editShapes: (shapes) => ({
      ...shapes,
      "model.language_model.layers.2.self_attn.k_proj.weight": [64, 64],
    }),
  },
  "gemma4-unified": {
    ...GEMMA4,
    config: {
      model_type: "gemma4_unified",
      text_config: { ...GEMMA4_TEXT, ...KEYS_AS_VALUES, model_type: "gemma4_unified_text" },
      vision_config: { mm_embed_dim: 32, output_proj_dims: 32, patch_size: 2, mm_posemb_size: 16 },
      audio_config: {},
    },
  },

  "gpt-oss": { config: GPT_OSS, spreads: GPT_OSS_SPREADS },
  // With the published settings, rounding YaRN's ramp would show only after thousands of tokens.
  "gpt-oss-short-yarn": {
    config: {
      ...GPT_OSS,
      head_dim: 32,
      max_position_embeddings: 1024,
      rope_scaling: { ...GPT_OSS.rope_scaling, original_max_position_embeddings: 32 },
    },
    ...{ asWritten: true, spreads: GPT_OSS_SPREADS },
  },
  "gpt-oss-mxfp4": {
    config: { ...GPT_OSS, quantization_config: { quant_method: "mxfp4" } },
    ...{ asWritten: true, editShapes: inMxfp4, spreads: GPT_OSS_SPREADS },
  },
};
