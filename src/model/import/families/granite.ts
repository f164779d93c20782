// Granite 4.0, dense or with experts. Most layers of an H model have a Mamba-2 mixer in place of attention.
import Type from "typebox";
import { Positive, Size } from "../../checkpoint/config-numbers.js";
import type { ModelConfig } from "../description/config.js";
import {
  DECODER_LAYOUT,
  Decoder,
  expertsLayout,
  inLayers,
  interleavedLayout,
} from "../description/decoder.js";
import { type Description, eachLayer, type Family } from "../description/family.js";
import type { Layout, Place } from "../description/layout.js";
import { half } from "../description/rearrange.js";
import {
  layerKinds,
  mambaLayout,
  mambaMixer,
  type Part,
  sharedExpert,
  sizeIn,
} from "../description/recurrent.js";
import { readRope } from "../description/rope.js";

const DEFAULTS = {
  ...{ embedding_multiplier: 1, residual_multiplier: 1, attention_multiplier: 1, logits_scaling: 1 },
  ...{ num_local_experts: 8, num_experts_per_tok: 2, shared_intermediate_size: 1024 },
  ...{ mamba_n_heads: 128, mamba_n_groups: 1, mamba_d_state: 256, mamba_d_conv: 4 },
};

const gateAndUp = (ending: string): Place[] => [
  { to: `ffn_gate${ending}`, rows: half(0) },
  { to: `ffn_up${ending}`, rows: half(1) },
];

function layout(figure: (key: string) => number): Layout {
  // Every token goes through `shared_mlp`. Without experts it is the layer's whole feed-forward part.
  const shared = figure("expert_count") > 0 ? "_shexp" : "";
  return {
    ...DECODER_LAYOUT,
    ...interleavedLayout(figure),
    ...inLayers({
      ...mambaLayout("mamba", figure),
      "shared_mlp.input_linear": gateAndUp(shared),
      "shared_mlp.output_linear": `ffn_down${shared}`,
      "block_sparse_moe.router.layer": "ffn_gate_inp",
      "block_sparse_moe.input_linear": gateAndUp("_exps"),
      "block_sparse_moe.output_linear": "ffn_down_exps",
      // This name and the next are as transformers 5 holds them.
      "block_sparse_moe.router": "ffn_gate_inp",
    }),
    ...expertsLayout("block_sparse_moe.experts"),
  };
}

const Count = Type.Integer({ minimum: 0 });
const Fields = Type.Object({
  intermediate_size: Size,
  shared_intermediate_size: Size,
  num_local_experts: Count,
  num_experts_per_tok: Count,
  position_embedding_type: Type.Optional(Type.String()),
  embedding_multiplier: Positive,
  residual_multiplier: Positive,
  attention_multiplier: Positive,
  logits_scaling: Positive,
});
const Mamba = Type.Object({
  mamba_n_heads: Size,
  mamba_n_groups: Size,
  mamba_d_state: Size,
  mamba_d_conv: Size,
});

function kindsOf(config: ModelConfig) {
  const { layers } = new Decoder(config);
  const allMamba = eachLayer(layers, () => "linear_attention");
  return layerKinds(config.withDefaults({ layer_types: allMamba }), layers, [
    "linear_attention",
    "full_attention",
  ]);
}

function feedForwardOf(config: ModelConfig, decoder: Decoder): Part {
  const fields = config.read(Fields);
  const { num_local_experts: count, intermediate_size: inner, shared_intermediate_size: shared } = fields;
  if (count === 0) return { keys: { feed_forward_length: shared }, shapes: decoder.feedForward(shared) };
  return {
    keys: {
      feed_forward_length: inner,
      expert_count: count,
      expert_used_count: fields.num_experts_per_tok,
      expert_shared_feed_forward_length: shared,
    },
    shapes: { ...decoder.experts(count, inner), ...sharedExpert(decoder, shared) },
  };
}

function mixerOf(config: ModelConfig, width: number): Part {
  config.allowOnly({ mamba_expand: 2, mamba_conv_bias: true, mamba_proj_bias: false });
  const {
    mamba_n_heads: heads,
    mamba_n_groups: groups,
    mamba_d_state: stateSize,
    mamba_d_conv: taps,
  } = config.read(Mamba);
  return mambaMixer(config, width, { heads, headSize: (2 * width) / heads, groups, stateSize, taps });
}

function describe(config: ModelConfig): Description {
  const decoder = new Decoder(config);
  const fields = config.read(Fields);
  const kinds = kindsOf(config);
  const mixer = kinds.includes("linear_attention") ? mixerOf(config, decoder.width) : undefined;
  const feedForward = feedForwardOf(config, decoder);
  const rotates = fields.position_embedding_type === "rope";
  return decoder.describe({
    rope: rotates ? readRope(config, decoder.headSize) : null,
    keys: {
      ...mixer?.keys,
      ...feedForward.keys,
      "attention.head_count_kv": sizeIn(kinds, "full_attention", decoder.kvHeads),
      // llama.cpp reads this key as Granite's switch for RoPE.
      "rope.scaling.finetuned": rotates,
      embedding_scale: { f32: fields.embedding_multiplier },
      residual_scale: { f32: fields.residual_multiplier },
      "attention.scale": { f32: fields.attention_multiplier },
      logit_scale: { f32: fields.logits_scaling },
    },
    layer: (layer) => ({
      ...(kinds[layer] === "full_attention" ? decoder.attention() : mixer?.shapes),
      ffn_norm: [decoder.width],
      ...feedForward.shapes,
    }),
  });
}

export const graniteHybrid: Family = {
  architecture: "granitehybrid",
  modelTypes: { granitemoehybrid: DEFAULTS },
  accepts: (config) => kindsOf(config).includes("linear_attention"),
  layout,
  describe,
};

/** The models without an H have the same `model_type`, and attention in every layer. */
export const granite: Family = {
  architecture: "granite",
  modelTypes: graniteHybrid.modelTypes,
  layout,
  describe(config) {
    if (config.read(Fields).num_local_experts > 0) config.refuse("it has experts and no Mamba layer");
    return describe(config);
  },
};
