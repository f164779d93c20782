// T5 and Flan-T5.
import Type from "typebox";
import { Layers, Positive, Size } from "../checkpoint/config-numbers.js";
import { readJson } from "../checkpoint/json-file.js";
import { NotImportable } from "../checkpoint/refusal.js";
import { type Family, layerWeights } from "./family.js";

/** llama.cpp has this figure built in. */
const MAX_DISTANCE = 128;

const Config = Type.Object({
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

export function t5Family(configPath: string): Family {
  const config = readJson(configPath, Config);
  const {
    feed_forward_proj: feedForward = "relu",
    relative_attention_max_distance: distance = MAX_DISTANCE,
  } = config;
  if (feedForward !== "relu" && feedForward !== "gated-gelu") {
    throw new NotImportable(configPath, `its activation is ${feedForward}, not relu or gated-gelu`);
  }
  if (distance !== MAX_DISTANCE) {
    throw new NotImportable(
      configPath,
      `its relative attention reaches ${distance} tokens, not ${MAX_DISTANCE}`,
    );
  }
  const decoderLayers = config.num_decoder_layers ?? config.num_layers;
  const scalesOutput = config.scale_decoder_outputs ?? config.tie_word_embeddings ?? true;
  const attention = ["attn_norm", "attn_q", "attn_k", "attn_v", "attn_o"];
  const layer = [...attention, "ffn_norm", "ffn_up", "ffn_down"];

  return {
    architecture: "t5",
    headSize: config.d_kv,
    keys: {
      context_length: config.n_positions ?? 512,
      embedding_length: config.d_model,
      feed_forward_length: config.d_ff,
      block_count: config.num_layers,
      decoder_block_count: decoderLayers,
      decoder_start_token_id: config.decoder_start_token_id ?? 0,
      "attention.head_count": config.num_heads,
      "attention.key_length": config.d_kv,
      "attention.value_length": config.d_kv,
      "attention.layer_norm_rms_epsilon": { f32: config.layer_norm_epsilon ?? 1e-6 },
      "attention.relative_buckets_count": config.relative_attention_num_buckets ?? 32,
    },
    required: [
      ...["enc", "dec"].flatMap((stack) => [
        `${stack}.output_norm.weight`,
        `${stack}.blk.0.attn_rel_b.weight`,
      ]),
      ...layerWeights("enc.blk", config.num_layers, layer),
      ...layerWeights("dec.blk", decoderLayers, [...layer, ...attention.map((name) => `cross_${name}`)]),
    ],
    // The first T5 scales its last hidden state and llama.cpp does not, so the last norm takes the factor.
    factors: { "dec.output_norm": scalesOutput ? config.d_model ** -0.5 : 1 },
    finish(tensors) {
      // Old checkpoints carry this table, and nothing reads it.
      tensors.delete("dec.blk.0.cross_attn_rel_b.weight");
    },
  };
}
