// The tower of Idefics3, SmolVLM and SmolVLM2. SigLIP encodes each square tile, and neighbouring patches join into a token.
import Type from "typebox";
import { Layers, Positive, Size } from "../../checkpoint/config-numbers.js";
import { layerShapes } from "../description/family.js";
import { nested } from "../description/layout.js";
import { normalizationKeys, type Tower, withBiases } from "./tower.js";

/** Pillow's number for this filter. */
const LANCZOS = 1;
/** The vocabulary has a token for each tile of a grid up to this wide. */
const MAX_GRID = 6;
/** transformers scales no image to more pixels a side. */
const MAX_EDGE = 4096;

const VISION_DEFAULTS = {
  ...{ hidden_size: 1152, intermediate_size: 3072, num_hidden_layers: 12, num_attention_heads: 16 },
  ...{ image_size: 224, patch_size: 32, layer_norm_eps: 1e-6 },
};
const PREPROCESSOR_DEFAULTS = {
  ...{ image_mean: [0.5, 0.5, 0.5], image_std: [0.5, 0.5, 0.5] },
  ...{ size: { longest_edge: 4 * 364 }, max_image_size: { longest_edge: 364 } },
};

const Vision = Type.Object({
  hidden_size: Size,
  intermediate_size: Size,
  num_hidden_layers: Layers,
  num_attention_heads: Size,
  image_size: Size,
  patch_size: Size,
  layer_norm_eps: Positive,
});

export const idefics3Tower: Tower = {
  projectorType: "idefics3",
  modelTypes: ["idefics3", "smolvlm"],
  prefix: /^model\.(vision_model|connector)\./,
  layout: {
    "embeddings.patch_embedding": "v.patch_embd",
    "embeddings.position_embedding": "v.position_embd",
    ...nested("encoder.layers.#", "v.blk.#", {
      layer_norm1: "ln1",
      "self_attn.q_proj": "attn_q",
      "self_attn.k_proj": "attn_k",
      "self_attn.v_proj": "attn_v",
      "self_attn.out_proj": "attn_out",
      layer_norm2: "ln2",
      "mlp.fc1": "ffn_up",
      "mlp.fc2": "ffn_down",
    }),
    post_layernorm: "v.post_ln",
    "modality_projection.proj": "mm.model.fc",
  },
  describe({ model, text, vision, preprocessor: given }) {
    vision.allowOnly({ hidden_act: "gelu_pytorch_tanh", num_channels: 3 });
    const fields = vision.withDefaults(VISION_DEFAULTS).read(Vision);
    const { hidden_size: width, intermediate_size: inner, image_size: tile, patch_size: patch } = fields;
    if (width % fields.num_attention_heads !== 0)
      vision.refuse(`its tower cannot have ${fields.num_attention_heads} heads`);
    // mtmd would take the two matrices for those of an old converter, and swap them.
    if (inner === width) vision.refuse("its tower's intermediate_size equals its hidden_size");
    const { hidden_size: textWidth } = text.read(Type.Object({ hidden_size: Size }));
    const { scale_factor: merge = 2 } = model.read(Type.Object({ scale_factor: Type.Optional(Size) }));
    // The largest SmolVLM has 27 patches of 14 pixels on a side of 384, and leaves the last six pixels out.
    const side = Math.floor(tile / patch);
    if (side === 0 || side % merge !== 0)
      vision.refuse(`its tiles are ${side} patches wide, which is no multiple of its scale_factor`);

    const preprocessor = given.withDefaults(PREPROCESSOR_DEFAULTS);
    preprocessor.allowOnly({
      ...{ do_resize: true, do_image_splitting: true, resample: LANCZOS },
      ...{ max_image_size: { longest_edge: tile }, image_seq_len: (side / merge) ** 2 },
    });
    const edge = preprocessor.read(Type.Object({ size: Type.Object({ longest_edge: Size }) })).size
      .longest_edge;
    const longest = Math.min(MAX_GRID * tile, MAX_EDGE);
    if (edge % tile !== 0 || edge > longest)
      preprocessor.refuse(`its size.longest_edge is ${edge}, not a multiple of ${tile} up to ${longest}`);

    const square = [width, width];
    const layer = withBiases({
      ...{ ln1: [width], attn_q: square, attn_k: square, attn_v: square, attn_out: square },
      ...{ ln2: [width], ffn_up: [inner, width], ffn_down: [width, inner] },
    });
    return {
      keys: {
        embedding_length: width,
        feed_forward_length: inner,
        block_count: fields.num_hidden_layers,
        "attention.head_count": fields.num_attention_heads,
        "attention.layer_norm_epsilon": { f32: fields.layer_norm_eps },
        projection_dim: textWidth,
        image_size: tile,
        patch_size: patch,
        "projector.scale_factor": merge,
        preproc_image_size: edge,
        ...normalizationKeys(preprocessor),
      },
      required: {
        ...withBiases({ "v.patch_embd": [width, 3, patch, patch], "v.post_ln": [width] }),
        "v.position_embd": [side ** 2, width],
        ...layerShapes("v.blk", fields.num_hidden_layers, () => layer),
        "mm.model.fc": [textWidth, width * merge ** 2],
      },
    };
  },
};
