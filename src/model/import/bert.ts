// BERT and the RoBERTas, as embedders or as cross-encoders.
import Type from "typebox";
import { Layers, Positive, Size } from "../checkpoint/config-numbers.js";
import { readJson } from "../checkpoint/json-file.js";
import { NotImportable } from "../checkpoint/refusal.js";
import type { TensorData } from "../gguf/writer.js";
import { type Family, layerWeights } from "./family.js";
import { POOLING_TYPES } from "./sentence-transformers/modules.js";
import type { SentenceSettings } from "./sentence-transformers/settings.js";
import { rowRange } from "./tensors.js";

export const BERT_TYPES = ["bert", "roberta", "xlm-roberta"];

const Config = Type.Object({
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

export function bertFamily(type: string, configPath: string, sentence: SentenceSettings): Family {
  const config = readJson(configPath, Config);
  const { hidden_act: activation = "gelu", position_embedding_type: positions = "absolute" } = config;
  const { hidden_size: width, intermediate_size: inner, type_vocab_size: tokenTypes = 2 } = config;
  if (!/^gelu(_new|_pytorch_tanh)?$/.test(activation))
    throw new NotImportable(configPath, `its activation is ${activation}, not gelu`);
  if (positions !== "absolute")
    throw new NotImportable(configPath, `its positions are ${positions}, not absolute`);
  const causal = (["is_decoder", "is_causal"] as const).find((key) => config[key]);
  if (causal) throw new NotImportable(configPath, `it sets ${causal}, and Plateau runs a BERT as an encoder`);
  const reranks = sentence.poolingType === POOLING_TYPES.rank;
  const labels = Object.keys(config.id2label ?? { 0: "", 1: "" }).length;
  if (reranks && labels !== 1)
    throw new NotImportable(
      configPath,
      `it is a classifier of ${labels} labels, and a reranker has one score`,
    );

  // RoBERTa numbers its positions from just after the id of its padding token.
  const firstPosition = type === "bert" ? 0 : (config.pad_token_id ?? 1) + 1;
  const context = Math.min(config.max_position_embeddings - firstPosition, sentence.longestInput);
  const layer: Record<string, number[]> = {
    ...Object.fromEntries(["q", "k", "v", "output"].map((name) => [`attn_${name}`, [width, width]])),
    attn_output_norm: [width],
    ffn_up: [inner, width],
    ffn_down: [width, inner],
    layer_output_norm: [width],
  };
  const others: Record<string, number[]> = {
    token_embd_norm: [width],
    token_types: [tokenTypes, width],
    position_embd: [config.max_position_embeddings, width],
    ...(reranks && { cls: [width, width], "cls.output": [1, width] }),
  };

  return {
    architecture: "bert",
    headSize: width / config.num_attention_heads,
    keys: {
      context_length: context,
      embedding_length: width,
      feed_forward_length: inner,
      block_count: config.num_hidden_layers,
      pooling_type: sentence.poolingType,
      "attention.head_count": config.num_attention_heads,
      "attention.causal": false,
      "attention.layer_norm_epsilon": { f32: config.layer_norm_eps ?? 1e-12 },
    },
    metadata: { "tokenizer.ggml.token_type_count": tokenTypes },
    required: [
      ...Object.keys(others).map((name) => `${name}.weight`),
      ...layerWeights("blk", config.num_hidden_layers, Object.keys(layer)),
    ],
    moduleName(stored) {
      const name = stored.replace(/^(bert|roberta)\./, "");
      const isUnused = PRETRAINING.test(name) || (!reranks && /^(pooler|classifier)/.test(name));
      return isUnused ? undefined : name;
    },
    shapeOf: (name) => others[name] ?? layer[name.replace(/^blk\.\d+\./, "")],
    finish(tensors) {
      const table = tensors.get("position_embd.weight") as TensorData;
      tensors.set("position_embd.weight", rowRange(table, firstPosition, context));
    },
  };
}
