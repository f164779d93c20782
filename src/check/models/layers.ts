// The dimensions of a generated model, and the layers that its architectures have in common.
import type { Metadata } from "../../model/gguf/writer.js";
import type { TensorRow } from "./weights.js";

export interface Dimensions {
  layers: number;
  width: number;
  heads: number;
  kvHeads: number;
  headSize: number;
  feedForwardWidth: number;
  /** 0 for a dense model. Each token uses two. */
  experts: number;
  slidingWindow?: number;
  /** In a hybrid, the last of each so many layers attends, and the others keep a state. By default, 2. */
  attentionInterval?: number;
  /** The width of a key in a hybrid's recurrent layers (Mamba's B). */
  stateSize?: number;
  /** How many such keys a token has. */
  stateGroups?: number;
  /** Whether the embeddings are also the output matrix. */
  tied: boolean;
  context: number;
}

export interface Layout {
  /** Without the architecture's name in front. */
  keys: Metadata;
  /** Every tensor between the embeddings and the output matrix. */
  body: TensorRow[];
  tied?: boolean;
  /** BERT must say how many types of token it has. */
  tokenTypes?: number;
}

/** Sharp attention makes every token of the context matter. */
export const ATTENTION_GAIN = 1.5;

export function attention({ width, heads, kvHeads, headSize }: Dimensions): TensorRow[] {
  return [
    ["attn_norm.weight", [width]],
    ["attn_q.weight", [heads * headSize, width], ATTENTION_GAIN],
    ["attn_k.weight", [kvHeads * headSize, width], ATTENTION_GAIN],
    ["attn_v.weight", [kvHeads * headSize, width]],
    ["attn_output.weight", [width, heads * headSize]],
  ];
}

export const queryAndKeyNorms = ({ headSize }: Dimensions): TensorRow[] => [
  ["attn_q_norm.weight", [headSize]],
  ["attn_k_norm.weight", [headSize]],
];

export function feedForward({ width, feedForwardWidth, experts }: Dimensions): TensorRow[] {
  const [suffix, stack] = experts ? ["_exps", [experts]] : ["", []];
  return [
    ["ffn_norm.weight", [width]],
    ...(experts ? [["ffn_gate_inp.weight", [experts, width]] satisfies TensorRow] : []),
    [`ffn_gate${suffix}.weight`, [...stack, feedForwardWidth, width]],
    [`ffn_up${suffix}.weight`, [...stack, feedForwardWidth, width]],
    [`ffn_down${suffix}.weight`, [...stack, width, feedForwardWidth]],
  ];
}

export function transformerKeys(recipe: Dimensions): Metadata {
  return {
    feed_forward_length: recipe.feedForwardWidth,
    "attention.head_count": recipe.heads,
    "attention.head_count_kv": recipe.kvHeads,
    "attention.key_length": recipe.headSize,
    "attention.value_length": recipe.headSize,
  };
}

export const under = (prefix: string, rows: TensorRow[]) =>
  rows.map(([name, ...rest]): TensorRow => [prefix + name, ...rest]);

export const blocks = (layers: TensorRow[][], stack = "") =>
  layers.flatMap((layer, index) => under(`${stack}blk.${index}.`, layer));

/** A stack of equal layers, and the norm after it. */
export function decoder({ layers, width }: Dimensions, layer: TensorRow[], stack = ""): TensorRow[] {
  return [...blocks(Array(layers).fill(layer), stack), [`${stack}output_norm.weight`, [width]]];
}
