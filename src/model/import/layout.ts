// Where each module of a transformers model goes in a GGUF file. Checkpoints and adapters both follow it.
import type { RowTensor, TensorData } from "../gguf/writer.js";
import { interleavedHeads, stacked } from "./tensors.js";

/** Those that take adapters. */
export const ARCHITECTURES = ["llama", "qwen2", "qwen3", "smollm3", "t5"] as const;
export type Architecture = (typeof ARCHITECTURES)[number] | "bert";

/** `#` stands for a layer's number, and then an expert's. */
type Layout = Record<string, string>;

const DECODER: Layout = {
  "model.embed_tokens": "token_embd",
  "model.norm": "output_norm",
  lm_head: "output",
  "model.layers.#.input_layernorm": "blk.#.attn_norm",
  "model.layers.#.self_attn.q_proj": "blk.#.attn_q",
  "model.layers.#.self_attn.k_proj": "blk.#.attn_k",
  "model.layers.#.self_attn.v_proj": "blk.#.attn_v",
  "model.layers.#.self_attn.o_proj": "blk.#.attn_output",
  "model.layers.#.self_attn.q_norm": "blk.#.attn_q_norm",
  "model.layers.#.self_attn.k_norm": "blk.#.attn_k_norm",
  "model.layers.#.post_attention_layernorm": "blk.#.ffn_norm",
  "model.layers.#.mlp.gate_proj": "blk.#.ffn_gate",
  "model.layers.#.mlp.up_proj": "blk.#.ffn_up",
  "model.layers.#.mlp.down_proj": "blk.#.ffn_down",
  "model.layers.#.block_sparse_moe.gate": "blk.#.ffn_gate_inp",
  "model.layers.#.block_sparse_moe.experts.#.w1": "blk.#.ffn_gate_exps",
  "model.layers.#.block_sparse_moe.experts.#.w3": "blk.#.ffn_up_exps",
  "model.layers.#.block_sparse_moe.experts.#.w2": "blk.#.ffn_down_exps",
};

function t5Attention(module: string, prefix: string): Layout {
  return {
    layer_norm: `${prefix}_norm`,
    [`${module}.q`]: `${prefix}_q`,
    [`${module}.k`]: `${prefix}_k`,
    [`${module}.v`]: `${prefix}_v`,
    [`${module}.o`]: `${prefix}_o`,
    [`${module}.relative_attention_bias`]: `${prefix}_rel_b`,
  };
}

const T5_FEED_FORWARD: Layout = {
  layer_norm: "ffn_norm",
  "DenseReluDense.wi": "ffn_up",
  "DenseReluDense.wi_0": "ffn_gate",
  "DenseReluDense.wi_1": "ffn_up",
  "DenseReluDense.wo": "ffn_down",
};

function t5Stack(stack: string, prefix: string, sublayers: Layout[]): Layout {
  const blocks = sublayers.flatMap((sublayer, index) =>
    Object.entries(sublayer).map(([module, name]) => [
      `${stack}.block.#.layer.${index}.${module}`,
      `${prefix}.blk.#.${name}`,
    ]),
  );
  return {
    ...Object.fromEntries(blocks),
    [`${stack}.embed_tokens`]: "token_embd",
    [`${stack}.final_layer_norm`]: `${prefix}.output_norm`,
  };
}

const T5_SELF = t5Attention("SelfAttention", "attn");
const T5: Layout = {
  shared: "token_embd",
  lm_head: "output",
  ...t5Stack("encoder", "enc", [T5_SELF, T5_FEED_FORWARD]),
  ...t5Stack("decoder", "dec", [T5_SELF, t5Attention("EncDecAttention", "cross_attn"), T5_FEED_FORWARD]),
};

const BERT: Layout = {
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
  // A cross-encoder's head, as BERT names it and then as RoBERTa does.
  "pooler.dense": "cls",
  classifier: "cls.output",
  "classifier.dense": "cls",
  "classifier.out_proj": "cls.output",
};

const LAYOUTS: Partial<Record<Architecture, Layout>> = { t5: T5, bert: BERT };

/** T5's `layer` is a part of its block, and keeps its number. */
const NUMBERS = /(?<=\b(?:layers|encoder\.layer|block|experts)\.)\d+/g;

/** The GGUF tensors of one file, gathered from modules that come in any order. */
export class Arrangement {
  readonly #layout: Map<string, string>;
  /** One entry for each expert, or just one. */
  readonly #parts = new Map<string, Map<number, TensorData>>();

  constructor(
    private readonly source: string,
    private readonly architecture: Architecture,
    private readonly headSize: number,
  ) {
    this.#layout = new Map(Object.entries(LAYOUTS[architecture] ?? DECODER));
  }

  /** A module's GGUF name, if the layout has such a module. */
  nameOf(module: string): string | undefined {
    const [layer] = module.match(NUMBERS) ?? [];
    return this.#layout.get(module.replace(NUMBERS, "#"))?.replace("#", String(Number(layer)));
  }

  /** Stores a tensor of a module that has a GGUF name, under that name plus `suffix`. */
  add(module: string, suffix: string, tensor: RowTensor): void {
    const ggufName = this.nameOf(module) as string;
    const expert = Number(module.match(NUMBERS)?.[1] ?? 0);
    // An adapter's first matrix has a row for each rank, not for each output.
    const rotates =
      ["llama", "smollm3"].includes(this.architecture) &&
      /attn_[qk]$/.test(ggufName) &&
      !suffix.endsWith("lora_a");
    if (rotates && (tensor.shape[0] ?? 1) % this.headSize !== 0) {
      throw new Error(
        `${this.source} does not fit its model: the rows of ${module} are not heads of ${this.headSize}.`,
      );
    }
    const name = `${ggufName}.${suffix}`;
    const arranged = rotates ? interleavedHeads(tensor, this.headSize) : tensor;
    this.#parts.set(name, (this.#parts.get(name) ?? new Map()).set(expert, arranged));
  }

  tensors(): Map<string, TensorData> {
    return new Map([...this.#parts].map(([name, parts]) => [name, this.#joined(name, parts)]));
  }

  #joined(name: string, parts: Map<number, TensorData>): TensorData {
    const [first, ...rest] = Array.from({ length: parts.size }, (_, expert) => parts.get(expert));
    const isLikeFirst = (part?: TensorData): part is TensorData =>
      part?.type === first?.type && String(part?.shape) === String(first?.shape);
    if (!first || !rest.every(isLikeFirst)) {
      throw new Error(`${this.source} is incomplete: the experts of ${name} are not all there in one shape.`);
    }
    return name.includes("_exps.") ? stacked(first, rest) : first;
  }
}
