// T5 and Flan-T5.
import Type from "typebox";
import { Layers, Positive, Size } from "../../checkpoint/config-numbers.js";
import type { ModelConfig } from "../description/config.js";
import { anyShapes, type Description, type Family, layerShapes } from "../description/family.js";
import { type Layout, nested } from "../description/layout.js";
import { scale } from "../description/tensors.js";

function attentionLayout(module: string, prefix: string): Layout {
  return {
    layer_norm: `${prefix}_norm`,
    [`${module}.q`]: `${prefix}_q`,
    [`${module}.k`]: `${prefix}_k`,
    [`${module}.v`]: `${prefix}_v`,
    [`${module}.o`]: `${prefix}_o`,
    [`${module}.relative_attention_bias`]: `${prefix}_rel_b`,
  };
}

const FEED_FORWARD: Layout = {
  layer_norm: "ffn_norm",
  "DenseReluDense.wi": "ffn_up",
  "DenseReluDense.wi_0": "ffn_gate",
  "DenseReluDense.wi_1": "ffn_up",
  "DenseReluDense.wo": "ffn_down",
};

function stackLayout(stack: string, prefix: string, sublayers: Layout[]): Layout {
  return Object.assign(
    { [`${stack}.embed_tokens`]: "token_embd", [`${stack}.final_layer_norm`]: `${prefix}.output_norm` },
    ...sublayers.map((layout, index) => nested(`${stack}.block.#.layer.${index}`, `${prefix}.blk.#`, layout)),
  );
}

const SELF_ATTENTION = attentionLayout("SelfAttention", "attn");
const LAYOUT: Layout = {
  shared: "token_embd",
  lm_head: "output",
  ...stackLayout("encoder", "enc", [SELF_ATTENTION, FEED_FORWARD]),
  ...stackLayout("decoder", "dec", [
    SELF_ATTENTION,
    attentionLayout("EncDecAttention", "cross_attn"),
    FEED_FORWARD,
  ]),
};

/** llama.cpp has this figure built in. */
const MAX_DISTANCE = 128;

const Fields = Type.Object({
  d_model: Size,
  d_ff: Size,
  d_kv: Size,
  num_heads: Size,
  num_layers: Layers,
  num_decoder_layers: Type.Optional(Layers),
  n_positions: Type.Optional(Size),
  layer_norm_epsilon: Type.Optional(Positive),
  feed_forward_proj: Type.Optional(Type.String()),
  relative_attention_num_buckets: Type.Optional(Size),
  relative_attention_max_distance: Type.Optional(Size),
  decoder_start_token_id: Type.Optional(Type.Integer({ minimum: 0 })),
  tie_word_embeddings: Type.Optional(Type.Boolean()),
  scale_decoder_outputs: Type.Optional(Type.Boolean()),
});

function describe(config: ModelConfig): Description {
  const fields = config.read(Fields);
  const {
    feed_forward_proj: feedForward = "relu",
    relative_attention_max_distance: distance = MAX_DISTANCE,
  } = fields;
  if (feedForward !== "relu" && feedForward !== "gated-gelu") {
    config.refuse(`its activation is ${feedForward}, not relu or gated-gelu`);
  }
  if (distance !== MAX_DISTANCE) {
    config.refuse(`its relative attention reaches ${distance} tokens, not ${MAX_DISTANCE}`);
  }
  const decoderLayers = fields.num_decoder_layers ?? fields.num_layers;
  const scalesOutput = fields.scale_decoder_outputs ?? fields.tie_word_embeddings ?? true;
  const attention = ["attn_norm", "attn_q", "attn_k", "attn_v", "attn_o"];
  const layer = [...attention, "ffn_norm", "ffn_up", "ffn_down"];

  return {
    keys: {
      context_length: fields.n_positions ?? 512,
      embedding_length: fields.d_model,
      feed_forward_length: fields.d_ff,
      block_count: fields.num_layers,
      decoder_block_count: decoderLayers,
      decoder_start_token_id: fields.decoder_start_token_id ?? 0,
      "attention.head_count": fields.num_heads,
      "attention.key_length": fields.d_kv,
      "attention.value_length": fields.d_kv,
      "attention.layer_norm_rms_epsilon": { f32: fields.layer_norm_epsilon ?? 1e-6 },
      "attention.relative_buckets_count": fields.relative_attention_num_buckets ?? 32,
    },
    required: {
      ...anyShapes(
        ...["enc", "dec"].flatMap((stack) => [`${stack}.output_norm`, `${stack}.blk.0.attn_rel_b`]),
      ),
      ...layerShapes("enc.blk", fields.num_layers, () => anyShapes(...layer)),
      ...layerShapes("dec.blk", decoderLayers, () =>
        anyShapes(...layer, ...attention.map((name) => `cross_${name}`)),
      ),
    },
    finish(tensors) {
      // The first T5 scales its last hidden state and llama.cpp does not, so the last norm takes the factor.
      if (scalesOutput) scale(tensors, "dec.output_norm.weight", fields.d_model ** -0.5);
      // Old checkpoints carry this table, and nothing reads it.
      tensors.delete("dec.blk.0.cross_attn_rel_b.weight");
    },
  };
}

export const t5: Family = {
  architecture: "t5",
  modelTypes: { t5: {} },
  kind: "encoder-decoder",
  layout: () => LAYOUT,
  describe,
};
