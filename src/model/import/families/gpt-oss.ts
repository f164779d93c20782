// gpt-oss: experts with biases, attention sinks, and a window in every other layer.
import Type from "typebox";
import { Size } from "../../checkpoint/config-numbers.js";
import { DECODER_LAYOUT, Decoder, inLayers } from "../description/decoder.js";
import type { Family } from "../description/family.js";
import type { Place } from "../description/layout.js";
import { everyOther } from "../description/rearrange.js";
import { readRope } from "../description/rope.js";
import { slidingLayers, windowKeys } from "../description/window.js";

/** The two alternate, row by row. */
const gateAndUp = (part: string, transposed = false): Place[] => [
  { to: `ffn_gate_exps.${part}`, transposed, rows: everyOther(0) },
  { to: `ffn_up_exps.${part}`, transposed, rows: everyOther(1) },
];

const LAYOUT = {
  ...DECODER_LAYOUT,
  ...inLayers({
    "self_attn.sinks": "attn_sinks.weight",
    post_attention_layernorm: "post_attention_norm",
    "mlp.router": "ffn_gate_inp",
    "mlp.experts.gate_up_proj_bias": gateAndUp("bias"),
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
    // In MXFP4 a row is an output, as in any linear layer. In floats it is an input.
    "mlp.experts.gate_up_proj_blocks": gateAndUp("weight"),
    "mlp.experts.down_proj_blocks": "ffn_down_exps.weight",
    "mlp.experts.gate_up_proj": gateAndUp("weight", true),
    "mlp.experts.down_proj": { to: "ffn_down_exps.weight", transposed: true },
  }),
};

const Fields = Type.Object({
  intermediate_size: Size,
  num_local_experts: Size,
  num_experts_per_tok: Size,
  sliding_window: Size,
});
const Scaled = Type.Partial(Type.Object({ rope_scaling: Type.Unknown() }));
const YARN = { rope_type: "yarn", factor: 32, truncate: false, original_max_position_embeddings: 4096 };

export const gptOss: Family = {
  architecture: "gpt-oss",
  modelTypes: {
    gpt_oss: {
      head_dim: 64,
      rms_norm_eps: 1e-5,
      rope_theta: 150_000,
      sliding_window: 128,
      num_experts_per_tok: 4,
    },
  },
  layout: () => LAYOUT,
  describe(given) {
    const config = given.read(Scaled).rope_scaling ? given : given.withDefaults({ rope_parameters: YARN });
    config.allowOnly({
      swiglu_limit: 7,
      swiglu_alpha: 1.702,
      attention_bias: true,
      tie_word_embeddings: false,
    });
    const decoder = new Decoder(config);
    const {
      intermediate_size: inner,
      num_local_experts: count,
      num_experts_per_tok: used,
    } = config.read(Fields);
    const slides = slidingLayers(config, decoder.layers, (layer) => layer % 2 === 0);
    return decoder.describe({
      rope: readRope(config, decoder.headSize, ["truncate"]),
      keys: {
        feed_forward_length: inner,
        expert_feed_forward_length: inner,
        expert_count: count,
        expert_used_count: used,
        ...windowKeys(config, slides),
      },
      layer: () => ({
        ...decoder.attention(),
        attn_sinks: [decoder.heads],
        post_attention_norm: [decoder.width],
        ...decoder.experts(count, inner),
      }),
    });
  },
};
