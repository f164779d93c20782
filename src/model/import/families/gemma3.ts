// Gemma 3, alone or as the text model of one that sees.
import Type from "typebox";
import { Positive, Size } from "../../checkpoint/config-numbers.js";
import { DECODER_LAYOUT, Decoder, inLayers, withNormsPlusOne } from "../description/decoder.js";
import type { Family, Shapes } from "../description/family.js";
import { slidingRopeKeys } from "../description/rope.js";
import { scale } from "../description/tensors.js";
import { slidingLayers, windowKeys } from "../description/window.js";

/** Published configs leave out whatever equals these. */
export const GEMMA_DEFAULTS = {
  ...{
    hidden_size: 2304,
    intermediate_size: 9216,
    num_attention_heads: 8,
    num_key_value_heads: 4,
    head_dim: 256,
  },
  ...{ max_position_embeddings: 131_072, rope_theta: 1e6, tie_word_embeddings: true },
};
const DEFAULTS = {
  ...GEMMA_DEFAULTS,
  ...{ num_hidden_layers: 26, query_pre_attn_scalar: 256, sliding_window: 4096, sliding_window_pattern: 6 },
};

export const GELU = "gelu_pytorch_tanh";

/** A layer has a norm before and after both its attention and its feed-forward part. */
export const GEMMA_LAYOUT = {
  ...DECODER_LAYOUT,
  ...inLayers({
    post_attention_layernorm: "post_attention_norm",
    pre_feedforward_layernorm: "ffn_norm",
    post_feedforward_layernorm: "post_ffw_norm",
  }),
};

export const gemmaNorms = (width: number): Shapes => ({
  post_attention_norm: [width],
  ffn_norm: [width],
  post_ffw_norm: [width],
});

const Fields = Type.Object({
  intermediate_size: Size,
  query_pre_attn_scalar: Positive,
  sliding_window_pattern: Size,
  final_logit_softcapping: Type.Optional(Positive),
});

/** llama.cpp takes a model of this many layers for the 27B, and scales its queries by another size. */
const LAYERS_OF_27B = 62;

export const gemma3: Family = {
  architecture: "gemma3",
  modelTypes: { gemma3_text: DEFAULTS, gemma3: DEFAULTS },
  layout: () => withNormsPlusOne(GEMMA_LAYOUT),
  describe(config) {
    config.allowOnly({ hidden_activation: GELU, attn_logit_softcapping: null });
    const decoder = new Decoder(config, GELU);
    const fields = config.read(Fields);
    const { intermediate_size: inner, final_logit_softcapping: cap } = fields;
    const slides = slidingLayers(
      config,
      decoder.layers,
      (layer) => (layer + 1) % fields.sliding_window_pattern !== 0,
    );
    const assumedScalar =
      decoder.layers === LAYERS_OF_27B ? Math.floor(decoder.width / decoder.heads) : decoder.headSize;
    return decoder.describe({
      keys: {
        feed_forward_length: inner,
        final_logit_softcapping: cap && { f32: cap },
        ...windowKeys(config, slides),
        ...slidingRopeKeys(config),
      },
      layer: () => ({
        ...decoder.attention(),
        ...decoder.headNorms(),
        ...gemmaNorms(decoder.width),
        ...decoder.feedForward(inner),
      }),
      // No key gives llama.cpp the scale of attention, so the norm of the queries makes up any difference.
      finish(tensors) {
        for (let layer = 0; layer < decoder.layers; layer++)
          scale(
            tensors,
            `blk.${layer}.attn_q_norm.weight`,
            Math.sqrt(assumedScalar / fields.query_pre_attn_scalar),
          );
      },
    });
  },
};
