// SmolLM3: Llama, but with no RoPE in every fourth layer.
import Type from "typebox";
import { Size } from "../../checkpoint/config-numbers.js";
import { DECODER_LAYOUT, Decoder, interleavedLayout } from "../description/decoder.js";
import { eachLayer, type Family } from "../description/family.js";
import { ownWindowKeys, slidingLayers } from "../description/window.js";

const Fields = Type.Object({
  intermediate_size: Size,
  /** A 0 marks a layer without RoPE. */
  no_rope_layers: Type.Optional(Type.Array(Type.Integer())),
  no_rope_layer_interval: Size,
  use_sliding_window: Type.Optional(Type.Boolean()),
});

export const smollm3: Family = {
  architecture: "smollm3",
  modelTypes: { smollm3: { rope_theta: 2e6, tie_word_embeddings: true, no_rope_layer_interval: 4 } },
  layout: (figure) => ({ ...DECODER_LAYOUT, ...interleavedLayout(figure) }),
  describe(config) {
    const decoder = new Decoder(config);
    const fields = config.read(Fields);
    const { intermediate_size: inner, no_rope_layers: listed, no_rope_layer_interval: interval } = fields;
    const lacksRope = (layer: number) => (listed ? listed[layer] === 0 : (layer + 1) % interval === 0);
    if (eachLayer(decoder.layers, lacksRope).some((lacks, layer) => lacks !== (layer % 4 === 3)))
      config.refuse("its layers without RoPE are not every fourth");
    const slides = fields.use_sliding_window ? slidingLayers(config, decoder.layers, lacksRope) : [];
    return decoder.describe({
      keys: { feed_forward_length: inner },
      metadata: ownWindowKeys(config, slides),
      layer: () => ({ ...decoder.attention(), ffn_norm: [decoder.width], ...decoder.feedForward(inner) }),
    });
  },
};
