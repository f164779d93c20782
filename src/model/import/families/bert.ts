// BERT and the RoBERTas, as embedders or as cross-encoders.
import Type from "typebox";
import { Layers, Positive, Size } from "../../checkpoint/config-numbers.js";
import type { TensorData } from "../../gguf/writer.js";
import type { ModelConfig } from "../description/config.js";
import { type Description, type Family, layerShapes, type Shapes } from "../description/family.js";
import type { Layout } from "../description/layout.js";
import { rowRange } from "../description/rearrange.js";
import { POOLING_TYPES } from "../sentence-transformers/modules.js";

const ENCODER: Layout = {
  "embeddings.word_embeddings": "token_embd",
  "embeddings.position_embeddings": "position_embd",
  "embeddings.token_type_embeddings": "token_types",
  "embeddings.LayerNorm": "token_embd_norm",
  "encoder.layer.#.attention.self.query": "blk.#.attn_q",
  "encoder.layer.#.attention.self.key": "blk.#.attn_k",
  "encoder.layer.#.attention.self.value": "blk.#.attn_v",
  "encoder.layer.#.attention.output.dense": "blk.#.attn_output",
  "encoder.layer.#.attention.output.LayerNorm": "blk.#.attn_output_norm",
  "encoder.layer.#.intermediate.dense": "blk.#.ffn_up",
  "encoder.layer.#.output.dense": "blk.#.ffn_down",
  "encoder.layer.#.output.LayerNorm": "blk.#.layer_output_norm",
};

/** A cross-encoder's head, as BERT names it and then as RoBERTa does. */
const HEAD: Layout = {
  "pooler.dense": "cls",
  classifier: "cls.output",
  "classifier.dense": "cls",
  "classifier.out_proj": "cls.output",
};
const NO_HEAD: Layout = Object.fromEntries(Object.keys(HEAD).map((module) => [module, []]));

const Fields = Type.Object({
  hidden_size: Size,
  intermediate_size: Size,
  num_hidden_layers: Layers,
  num_attention_heads: Size,
  max_position_embeddings: Size,
  type_vocab_size: Type.Optional(Size),
  pad_token_id: Type.Optional(Type.Integer({ minimum: 0 })),
  layer_norm_eps: Type.Optional(Positive),
  hidden_act: Type.Optional(Type.String()),
  position_embedding_type: Type.Optional(Type.String()),
  is_decoder: Type.Optional(Type.Boolean()),
  is_causal: Type.Optional(Type.Boolean()),
  id2label: Type.Optional(Type.Record(Type.String(), Type.Unknown())),
});

/** The heads that the model was pretrained with. */
const PRETRAINING = /^(cls|lm_head)(\.|$)/;

function describe(config: ModelConfig): Description {
  const fields = config.read(Fields);
  const { type, sentence } = config;
  const { hidden_act: activation = "gelu", position_embedding_type: positions = "absolute" } = fields;
  const { hidden_size: width, intermediate_size: inner, type_vocab_size: tokenTypes = 2 } = fields;
  if (!/^gelu(_new|_pytorch_tanh)?$/.test(activation))
    config.refuse(`its activation is ${activation}, not gelu`);
  if (positions !== "absolute") config.refuse(`its positions are ${positions}, not absolute`);
  const causal = (["is_decoder", "is_causal"] as const).find((key) => fields[key]);
  if (causal) config.refuse(`it sets ${causal}, and Plateau runs a BERT as an encoder`);
  const reranks = sentence.poolingType === POOLING_TYPES.rank;
  const labels = Object.keys(fields.id2label ?? { 0: "", 1: "" }).length;
  if (reranks && labels !== 1)
    config.refuse(`it is a classifier of ${labels} labels, and a reranker has one score`);

  // RoBERTa numbers its positions from just after the id of its padding token.
  const firstPosition = type === "bert" ? 0 : (fields.pad_token_id ?? 1) + 1;
  const context = Math.min(fields.max_position_embeddings - firstPosition, sentence.longestInput);
  const layer: Shapes = {
    ...Object.fromEntries(["q", "k", "v", "output"].map((name) => [`attn_${name}`, [width, width]])),
    attn_output_norm: [width],
    ffn_up: [inner, width],
    ffn_down: [width, inner],
    layer_output_norm: [width],
  };
  const others: Shapes = {
    token_embd_norm: [width],
    token_types: [tokenTypes, width],
    position_embd: [fields.max_position_embeddings, width],
    ...(reranks && { cls: [width, width], "cls.output": [1, width] }),
  };

  return {
    keys: {
      context_length: context,
      embedding_length: width,
      feed_forward_length: inner,
      block_count: fields.num_hidden_layers,
      "attention.head_count": fields.num_attention_heads,
      "attention.causal": false,
      "attention.layer_norm_epsilon": { f32: fields.layer_norm_eps ?? 1e-12 },
    },
    metadata: { "tokenizer.ggml.token_type_count": tokenTypes },
    required: { ...others, ...layerShapes("blk", fields.num_hidden_layers, () => layer) },
    finish(tensors) {
      const table = tensors.get("position_embd.weight") as TensorData;
      tensors.set("position_embd.weight", rowRange(table, firstPosition, context));
    },
  };
}

export const bert: Family = {
  architecture: "bert",
  modelTypes: { bert: {}, roberta: {}, "xlm-roberta": {} },
  kind: "encoder",
  moduleName(stored) {
    const name = stored.replace(/^(bert|roberta)\./, "");
    return PRETRAINING.test(name) ? undefined : name;
  },
  layout: (figure) => ({ ...ENCODER, ...(figure("pooling_type") === POOLING_TYPES.rank ? HEAD : NO_HEAD) }),
  describe,
};
