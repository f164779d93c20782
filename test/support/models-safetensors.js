// Seeded safetensors files, and the tensors that transformers expects of each architecture.

import { randomFloats, spreadOf } from "../../dist/check/models/weights.js";
import { bytesOf } from "../../dist/model/gguf/format.js";

const halves = (convert) => (floats) => Uint16Array.from(new Uint32Array(floats.buffer), convert);

/** Mantissas are cut, and what F16 could hold only as a subnormal becomes zero. */
const ENCODERS = {
  F32: (floats) => floats,
  BF16: halves((bits) => bits >>> 16),
  F16: halves((bits) => {
    const exponent = ((bits >>> 23) & 255) - 112;
    return exponent <= 0 ? 0 : ((bits >>> 16) & 0x8000) | (exponent << 10) | ((bits >>> 13) & 1023);
  }),
};

export function seededTensor(name, shape, spread, { seed = 1, dtype = "F32" } = {}) {
  return { dtype, shape, bytes: bytesOf(ENCODERS[dtype](randomFloats(seed, name, shape, spread))) };
}

/** The bytes of a file, from rows of [name, shape, gain]. */
export function safetensorsFile(rows, options) {
  const tensors = rows.map(([name, shape, gain]) => [
    name,
    seededTensor(name, shape, spreadOf(name, shape, gain), options),
  ]);
  return encodeSafetensors(Object.fromEntries(tensors));
}

/** The bytes of a file, from tensors by name. */
export function encodeSafetensors(tensors) {
  const header = { __metadata__: { format: "pt" } };
  let end = 0;
  const data = Object.entries(tensors).map(([name, { dtype, shape, bytes }]) => {
    header[name] = { dtype, shape, data_offsets: [end, end + bytes.length] };
    end += bytes.length;
    return bytes;
  });
  const text = Buffer.from(JSON.stringify(header));
  return Buffer.concat([bytesOf(BigUint64Array.of(BigInt(text.length))), text, ...data]);
}

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index)).flat();
const under = (prefix, rows) => rows.map(([name, ...rest]) => [`${prefix}.${name}`, ...rest]);

function decoderRows(config) {
  const { model_type: type, hidden_size: width, intermediate_size: inner, vocab_size: vocabulary } = config;
  const headSize = config.head_dim ?? width / config.num_attention_heads;
  const [queries, keys] = [config.num_attention_heads * headSize, config.num_key_value_heads * headSize];
  const linear = (name, shape, hasBias, gain) => [
    [`${name}.weight`, shape, gain],
    ...(hasBias ? [[`${name}.bias`, [shape[0]]]] : []),
  ];
  const feedForward = ([gate, up, down]) => [
    ...[gate, up].flatMap((name) => linear(name, [inner, width], config.mlp_bias)),
    ...linear(down, [width, inner], config.mlp_bias),
  ];
  const hasBias = config.attention_bias || type === "qwen2";
  const experts = config.num_local_experts;
  const layer = [
    ...["input_layernorm", "post_attention_layernorm"].map((name) => [`${name}.weight`, [width]]),
    ...under("self_attn", [
      ...linear("q_proj", [queries, width], hasBias, 1.5),
      ...linear("k_proj", [keys, width], hasBias, 1.5),
      ...linear("v_proj", [keys, width], hasBias),
      ...linear("o_proj", [width, queries], config.attention_bias),
      ...(type === "qwen3" ? ["q_norm", "k_norm"].map((name) => [`${name}.weight`, [headSize]]) : []),
    ]),
    ...(experts
      ? under("block_sparse_moe", [
          ["gate.weight", [experts, width]],
          ...times(experts, (expert) => under(`experts.${expert}`, feedForward(["w1", "w3", "w2"]))),
        ])
      : under("mlp", feedForward(["gate_proj", "up_proj", "down_proj"]))),
  ];
  return [
    ["model.embed_tokens.weight", [vocabulary, width], 3],
    ...times(config.num_hidden_layers, (index) => under(`model.layers.${index}`, layer)),
    ["model.norm.weight", [width]],
    ...(config.tie_word_embeddings ? [] : [["lm_head.weight", [vocabulary, width], 3]]),
  ];
}

/** Layers must outweigh a tied embedding, or the model would only repeat its last token. */
const OUTPUT_GAIN = 12;

function t5Rows(config) {
  const { d_model: width, d_ff: inner, num_heads: heads } = config;
  const norm = ["layer_norm.weight", [width]];
  // T5 does not scale its attention scores, so its queries start small.
  const attention = (module) => [
    norm,
    ...["q", "k", "v"].map((name) => [
      `${module}.${name}.weight`,
      [heads * config.d_kv, width],
      name === "q" ? 0.3 : 1,
    ]),
    [`${module}.o.weight`, [width, heads * config.d_kv], OUTPUT_GAIN],
  ];
  const inputs = config.feed_forward_proj === "gated-gelu" ? ["wi_0", "wi_1"] : ["wi"];
  const feedForward = [
    norm,
    ...inputs.map((name) => [`DenseReluDense.${name}.weight`, [inner, width]]),
    ["DenseReluDense.wo.weight", [width, inner], OUTPUT_GAIN],
  ];
  const stack = (name, layers, sublayers) =>
    under(name, [
      ...times(layers, (block) =>
        sublayers.flatMap((rows, index) => under(`block.${block}.layer.${index}`, rows)),
      ),
      ["block.0.layer.0.SelfAttention.relative_attention_bias.weight", [32, heads]],
      ["final_layer_norm.weight", [width]],
    ]);
  return [
    ["shared.weight", [config.vocab_size, width], 16],
    ...stack("encoder", config.num_layers, [attention("SelfAttention"), feedForward]),
    ...stack("decoder", config.num_decoder_layers, [
      attention("SelfAttention"),
      attention("EncDecAttention"),
      feedForward,
    ]),
  ];
}

export const checkpointRows = (config) => (config.model_type === "t5" ? t5Rows : decoderRows)(config);
