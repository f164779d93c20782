// The recipes of the families that keep a state for each sequence. checkpoints.js says what their fields mean.

const DECODER = {
  ...{ vocab_size: 512, hidden_size: 64, intermediate_size: 96, max_position_embeddings: 1024 },
  ...{
    num_attention_heads: 2,
    num_key_value_heads: 1,
    bos_token_id: null,
    eos_token_id: 509,
    pad_token_id: null,
  },
};
const TWO_OF_FOUR = { num_experts: 4, num_experts_per_tok: 2, moe_intermediate_size: 32 };

/** A state then lasts for some tens of tokens, so that losing it shows long after. */
const SLOW_DECAY = [
  [/A_log/, { mean: -2.5, deviation: 0.7 }],
  [/dt_bias/, { mean: -1, deviation: 0.5 }],
];
const ROUTER_BIAS = [/expert_bias|correction_bias/, { deviation: 0.1 }];

/** Three value heads to a key head: with two to each of two, reordering them the wrong way round would be right too. */
const DELTA_NET = {
  ...{ ...DECODER, num_hidden_layers: 4, head_dim: 32, linear_num_key_heads: 2, linear_num_value_heads: 6 },
  ...{ linear_key_head_dim: 32, linear_value_head_dim: 32, linear_conv_kernel_dim: 4 },
};
const QWEN35 = {
  ...{ ...DELTA_NET, mtp_num_hidden_layers: 1 },
  layer_types: ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
  rope_parameters: {
    rope_type: "default",
    rope_theta: 1000,
    partial_rotary_factor: 0.5,
    mrope_interleaved: true,
    mrope_section: [3, 3, 2],
  },
};
const QWEN_EXPERTS = { ...TWO_OF_FOUR, shared_expert_intermediate_size: 64 };
const QWEN_TOWER = {
  depth: 1,
  hidden_size: 32,
  intermediate_size: 32,
  num_heads: 2,
  patch_size: 2,
  out_hidden_size: 64,
  num_position_embeddings: 4,
};

/** A published Qwen also has a layer that drafts tokens, shaped like one of its layers with attention. */
function withDraftLayer(shapes) {
  const [attending] = /.*\.layers\.\d+\./.exec(
    Object.keys(shapes).find((name) => name.includes("self_attn")),
  );
  const layer = Object.entries(shapes).filter(([name]) => name.startsWith(attending));
  const norms = ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"].map((name) => [
    `mtp.${name}.weight`,
    [64],
  ]);
  const renamed = layer.map(([name, shape]) => [name.replace(attending, "mtp.layers.0."), shape]);
  return { ...shapes, ...Object.fromEntries([...renamed, ...norms]), "mtp.fc.weight": [64, 128] };
}

/** Qwen's norms add 1, but for that of the delta net. */
const QWEN = {
  spreads: [...SLOW_DECAY, [/(?<!linear_attn\.)norm/, { deviation: 0.1 }]],
  editShapes: withDraftLayer,
};

const LFM2 = { ...DECODER, num_hidden_layers: 4, norm_eps: 1e-5, conv_L_cache: 3, rope_theta: 1000 };
const LFM2_LAYERS = { layer_types: ["conv", "conv", "full_attention", "conv"] };
const LFM2_DENSE = {
  ...LFM2,
  model_type: "lfm2",
  block_auto_adjust_ff_dim: true,
  block_ffn_dim_multiplier: 1,
  block_multiple_of: 32,
};
/** Each layer multiplies three of its inputs, which would magnify rounding. */
const LFM2_SPREADS = [ROUTER_BIAS, [/conv\.out_proj/, { deviation: 0.08 }]];

const GRANITE = {
  ...{
    ...DECODER,
    model_type: "granitemoehybrid",
    rms_norm_eps: 1e-5,
    num_hidden_layers: 3,
    layer_types: ["mamba", "attention", "mamba"],
  },
  ...{
    mamba_n_heads: 4,
    mamba_d_head: 32,
    mamba_n_groups: 1,
    mamba_d_state: 32,
    mamba_d_conv: 4,
    mamba_expand: 2,
  },
  ...{ embedding_multiplier: 1.5, residual_multiplier: 0.8, attention_multiplier: 0.1, logits_scaling: 1.25 },
  ...{
    shared_intermediate_size: 96,
    num_local_experts: 0,
    num_experts_per_tok: 0,
    position_embedding_type: "nope",
  },
};
const GRANITE_EXPERTS = {
  ...GRANITE,
  num_local_experts: 4,
  num_experts_per_tok: 2,
  intermediate_size: 32,
  mamba_n_groups: 2,
};

const NEMOTRON = {
  ...{ ...DECODER, model_type: "nemotron_h", num_hidden_layers: 5, head_dim: 32, layer_norm_epsilon: 1e-5 },
  ...{ mamba_num_heads: 6, mamba_head_dim: 32, n_groups: 2, ssm_state_size: 32, conv_kernel: 4 },
};
const NEMOTRON_EXPERTS = {
  ...{ ...NEMOTRON, hybrid_override_pattern: "ME*ME", n_routed_experts: 4, num_experts_per_tok: 2 },
  ...{ moe_intermediate_size: 32, moe_shared_expert_intermediate_size: 64, routed_scaling_factor: 1.5 },
};
const MAMBA_SPREADS = [...SLOW_DECAY, ROUTER_BIAS];

export const HYBRID_RECIPES = {
  qwen35: {
    ...QWEN,
    config: {
      model_type: "qwen3_5",
      tie_word_embeddings: true,
      text_config: { ...QWEN35, tie_word_embeddings: true },
      vision_config: QWEN_TOWER,
    },
  },
  "qwen35-experts-fused": {
    ...{ ...QWEN, fused: true },
    config: {
      model_type: "qwen3_5_moe",
      text_config: { ...QWEN35, ...QWEN_EXPERTS },
      vision_config: QWEN_TOWER,
    },
  },
  "qwen35-experts": { ...QWEN, config: { ...QWEN35, ...QWEN_EXPERTS, model_type: "qwen3_5_moe_text" } },
  "qwen3-next": {
    ...{ ...QWEN, asWritten: true },
    config: {
      ...DELTA_NET,
      ...QWEN_EXPERTS,
      model_type: "qwen3_next",
      rope_theta: 1000,
      partial_rotary_factor: 0.25,
    },
  },

  lfm2: {
    config: { ...LFM2_DENSE, block_ff_dim: 130, full_attn_idxs: [2] },
    asWritten: true,
    spreads: LFM2_SPREADS,
  },
  "lfm2-with-tower": {
    spreads: LFM2_SPREADS,
    config: {
      ...{ model_type: "lfm2_vl", projector_hidden_size: 32 },
      text_config: {
        ...LFM2_DENSE,
        ...LFM2_LAYERS,
        block_auto_adjust_ff_dim: false,
        architectures: ["Lfm2ForCausalLM"],
      },
      vision_config: {
        hidden_size: 32,
        intermediate_size: 32,
        num_hidden_layers: 1,
        num_attention_heads: 2,
        patch_size: 2,
        num_patches: 4,
        vision_use_head: false,
      },
    },
  },
  "lfm2-experts": {
    config: { ...LFM2, ...LFM2_LAYERS, ...TWO_OF_FOUR, model_type: "lfm2_moe", num_dense_layers: 1 },
    spreads: LFM2_SPREADS,
  },

  "granite-h": { config: { ...GRANITE, tie_word_embeddings: true }, asWritten: true, spreads: MAMBA_SPREADS },
  "granite-h-experts": { config: GRANITE_EXPERTS, asWritten: true, spreads: MAMBA_SPREADS },
  // llama.cpp's converter knows only the published names of Granite's and Nemotron's experts.
  "granite-h-experts-fused": {
    config: GRANITE_EXPERTS,
    fused: true,
    converts: false,
    spreads: MAMBA_SPREADS,
  },

  "nemotron-h": {
    config: { ...NEMOTRON, hybrid_override_pattern: "M-*M-" },
    asWritten: true,
    spreads: MAMBA_SPREADS,
  },
  "nemotron-h-experts": { config: NEMOTRON_EXPERTS, asWritten: true, spreads: MAMBA_SPREADS },
  "nemotron-h-latent": { config: { ...NEMOTRON_EXPERTS, moe_latent_size: 32 }, spreads: MAMBA_SPREADS },
  "nemotron-h-experts-fused": {
    config: NEMOTRON_EXPERTS,
    fused: true,
    converts: false,
    spreads: MAMBA_SPREADS,
  },
};

/** Granite 4.0 without the H. It has no state, but shares all else. */
export const GRANITE_RECIPE = {
  asWritten: true,
  config: {
    ...GRANITE,
    layer_types: Array(3).fill("attention"),
    position_embedding_type: "rope",
    rope_theta: 1000,
  },
};
