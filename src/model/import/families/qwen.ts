// Qwen2, Qwen2.5 and Qwen3, dense or with experts.
import Type from "typebox";
import { Size } from "../../checkpoint/config-numbers.js";
import type { ModelConfig } from "../description/config.js";
import { DECODER_LAYOUT, Decoder, expertsLayout, inLayers } from "../description/decoder.js";
import { type Description, eachLayer, type Family } from "../description/family.js";
import { ownWindowKeys, slidingLayers } from "../description/window.js";

const Fields = Type.Object({
  intermediate_size: Size,
  use_sliding_window: Type.Optional(Type.Boolean()),
  max_window_layers: Type.Optional(Type.Integer()),
});
const Experts = Type.Object({
  num_experts: Size,
  /** transformers 5 saves `num_experts` under this name. */
  num_local_experts: Type.Optional(Size),
  num_experts_per_tok: Size,
  moe_intermediate_size: Size,
});

/** Despite its name, `max_window_layers` counts the first layers, which have no window. */
function describeDense(config: ModelConfig): Description {
  const decoder = new Decoder(config);
  if (config.type === "qwen2") config.allowOnly({ head_dim: decoder.width / decoder.heads });
  const {
    intermediate_size: inner,
    use_sliding_window: slides,
    max_window_layers: full = 28,
  } = config.read(Fields);
  const layers = slides ? slidingLayers(config, decoder.layers, (layer) => layer >= full) : [];
  return decoder.describe({
    keys: { feed_forward_length: inner },
    metadata: ownWindowKeys(config, layers),
    layer: () => ({
      ...decoder.attention(),
      ...(config.type === "qwen3" && decoder.headNorms()),
      ffn_norm: [decoder.width],
      ...decoder.feedForward(inner),
    }),
  });
}

export const qwen2: Family = {
  architecture: "qwen2",
  modelTypes: { qwen2: { sliding_window: 4096 } },
  layout: () => DECODER_LAYOUT,
  describe: describeDense,
};

export const qwen3: Family = {
  architecture: "qwen3",
  modelTypes: { qwen3: { sliding_window: 4096, head_dim: 128 } },
  layout: () => DECODER_LAYOUT,
  describe: describeDense,
};

export const qwen3Experts: Family = {
  architecture: "qwen3moe",
  modelTypes: {
    qwen3_moe: {
      sliding_window: 4096,
      norm_topk_prob: false,
      num_experts: 128,
      num_experts_per_tok: 8,
      moe_intermediate_size: 768,
    },
  },
  layout: () => ({
    ...DECODER_LAYOUT,
    ...inLayers({ "mlp.gate": "ffn_gate_inp" }),
    ...expertsLayout("mlp.experts"),
  }),
  describe(config) {
    config.allowOnly({ norm_topk_prob: true, decoder_sparse_step: 1, mlp_only_layers: [] });
    const decoder = new Decoder(config);
    const { intermediate_size, use_sliding_window: slides = false } = config.read(Fields);
    const experts = config.read(Experts);
    const { num_local_experts: count = experts.num_experts, moe_intermediate_size: inner } = experts;
    return decoder.describe({
      keys: {
        feed_forward_length: intermediate_size,
        expert_count: count,
        expert_used_count: experts.num_experts_per_tok,
        expert_feed_forward_length: inner,
      },
      metadata: ownWindowKeys(
        config,
        eachLayer(decoder.layers, () => slides),
      ),
      layer: () => ({
        ...decoder.attention(),
        ...decoder.headNorms(),
        ffn_norm: [decoder.width],
        ...decoder.experts(count, inner),
      }),
    });
  },
};
