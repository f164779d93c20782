// LFM2 and LFM2.5, dense or with experts. Most layers have a short, gated convolution in place of attention.
import Type from "typebox";
import { Positive, Size } from "../../checkpoint/config-numbers.js";
import type { Metadata } from "../../gguf/writer.js";
import type { ModelConfig } from "../description/config.js";
import { DECODER_LAYOUT, Decoder, expertsLayout, inLayers } from "../description/decoder.js";
import { type Description, eachLayer, type Family, type Shapes } from "../description/family.js";
import type { Layout } from "../description/layout.js";
import { convolution, layerKinds, sizeIn } from "../description/recurrent.js";

const DEFAULTS = {
  rope_theta: 1e6,
  norm_eps: 1e-5,
  conv_L_cache: 3,
  tie_word_embeddings: true,
  max_position_embeddings: 128_000,
};
const DENSE_DEFAULTS = {
  ...DEFAULTS,
  block_auto_adjust_ff_dim: true,
  block_ffn_dim_multiplier: 1,
  block_multiple_of: 256,
};

const LAYOUT: Layout = {
  ...DECODER_LAYOUT,
  // Despite both names, this is the last norm.
  "model.embedding_norm": "token_embd_norm",
  ...expertsLayout("feed_forward.experts", ["w1", "w3", "w2"]),
  ...inLayers({
    operator_norm: "attn_norm",
    "self_attn.q_layernorm": "attn_q_norm",
    "self_attn.k_layernorm": "attn_k_norm",
    "self_attn.out_proj": "attn_output",
    "conv.in_proj": "shortconv.in_proj",
    "conv.conv": convolution("shortconv.conv"),
    "conv.out_proj": "shortconv.out_proj",
    ffn_norm: "ffn_norm",
    "feed_forward.w1": "ffn_gate",
    "feed_forward.w3": "ffn_up",
    "feed_forward.w2": "ffn_down",
    "feed_forward.gate": "ffn_gate_inp",
    "feed_forward.expert_bias": "exp_probs_b.bias",
  }),
};

const Fields = Type.Object({
  norm_eps: Positive,
  conv_L_cache: Size,
  /** The first checkpoints have these in place of `layer_types` and `tie_word_embeddings`. */
  full_attn_idxs: Type.Optional(Type.Array(Type.Integer())),
  tie_embedding: Type.Optional(Type.Boolean()),
});
const Dense = Type.Object({
  intermediate_size: Type.Optional(Size),
  block_ff_dim: Type.Optional(Size),
  block_auto_adjust_ff_dim: Type.Boolean(),
  block_ffn_dim_multiplier: Type.Optional(Positive),
  block_multiple_of: Size,
});
const Experts = Type.Object({
  intermediate_size: Size,
  num_dense_layers: Type.Integer({ minimum: 0 }),
  num_experts: Size,
  num_experts_per_tok: Size,
  moe_intermediate_size: Size,
});

/** llama_expert_gating_func_type in llama-hparams.h. */
const SIGMOID_GATING = 2;

/** A dense model's config gives a size from which the real one is derived. */
function denseInnerSize(config: ModelConfig): number {
  const fields = config.read(Dense);
  const { block_ffn_dim_multiplier: factor, block_multiple_of: multiple } = fields;
  const given = fields.block_ff_dim ?? fields.intermediate_size ?? 12_288;
  if (!fields.block_auto_adjust_ff_dim) return given;
  const gated = Math.floor((2 * given) / 3);
  return factor === undefined ? gated : multiple * Math.ceil(Math.floor(factor * gated) / multiple);
}

function describe(
  given: ModelConfig,
  keys: Metadata,
  feedForward: (decoder: Decoder, layer: number) => Shapes,
): Description {
  given.allowOnly({ conv_bias: false });
  const {
    norm_eps: epsilon,
    conv_L_cache: taps,
    full_attn_idxs: attending,
    tie_embedding: ties,
  } = given.read(Fields);
  const config = ties === undefined ? given : given.with({ tie_word_embeddings: ties });
  const decoder = new Decoder(config);
  const { width, layers } = decoder;
  const byIndex = eachLayer(layers, (layer) =>
    (attending?.includes(layer) ?? true) ? "full_attention" : "conv",
  );
  const kinds = layerKinds(config.withDefaults({ layer_types: byIndex }), layers, ["conv", "full_attention"]);
  const attention = { ...decoder.attention(), ...decoder.headNorms() };
  const shortConvolution = {
    attn_norm: [width],
    "shortconv.in_proj": [3 * width, width],
    "shortconv.conv": [width, taps],
    "shortconv.out_proj": [width, width],
  };
  return decoder.describe({
    keys: {
      ...keys,
      "attention.head_count_kv": sizeIn(kinds, "full_attention", decoder.kvHeads),
      "attention.layer_norm_rms_epsilon": { f32: epsilon },
      "shortconv.l_cache": taps,
    },
    others: { token_embd_norm: [width] },
    layer: (layer) => ({
      ...(kinds[layer] === "conv" ? shortConvolution : attention),
      ffn_norm: [width],
      ...feedForward(decoder, layer),
    }),
  });
}

export const lfm2: Family = {
  architecture: "lfm2",
  modelTypes: { lfm2: DENSE_DEFAULTS, lfm2_vl: DENSE_DEFAULTS },
  layout: () => LAYOUT,
  describe(config) {
    const inner = denseInnerSize(config);
    return describe(config, { feed_forward_length: inner }, (decoder) => decoder.feedForward(inner));
  },
};

export const lfm2Experts: Family = {
  architecture: "lfm2moe",
  modelTypes: { lfm2_moe: { ...DEFAULTS, num_dense_layers: 2 } },
  layout: () => LAYOUT,
  describe(config) {
    config.allowOnly({ use_expert_bias: true, norm_topk_prob: true, routed_scaling_factor: 1 });
    const fields = config.read(Experts);
    const { num_experts: count, moe_intermediate_size: inner, num_dense_layers: denseLayers } = fields;
    const keys = {
      feed_forward_length: fields.intermediate_size,
      leading_dense_block_count: denseLayers,
      expert_count: count,
      expert_used_count: fields.num_experts_per_tok,
      expert_feed_forward_length: inner,
      expert_gating_func: SIGMOID_GATING,
    };
    return describe(config, keys, (decoder, layer) =>
      layer < denseLayers
        ? decoder.feedForward(fields.intermediate_size)
        : { ...decoder.experts(count, inner), "exp_probs_b.bias": [count] },
    );
  },
};
