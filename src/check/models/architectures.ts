// What llama.cpp expects of each generated architecture: its own keys, and its tensors.
import type { Metadata } from "../../model/gguf/writer.js";
import { HYBRIDS } from "./hybrids.js";
import {
  ATTENTION_GAIN,
  attention,
  blocks,
  type Dimensions,
  decoder,
  feedForward,
  type Layout,
  queryAndKeyNorms,
  transformerKeys,
  under,
} from "./layers.js";
import type { TensorRow } from "./weights.js";

/** Spread logits make near-ties rare. */
const LOGIT_GAIN = 3;
const T5_BUCKETS = 32;

function t5(recipe: Dimensions): Layout {
  const { width, heads, headSize, layers } = recipe;
  // T5 does not scale its attention scores, so its queries start small.
  const selfAttention: TensorRow[] = [
    ["attn_norm.weight", [width]],
    ["attn_q.weight", [heads * headSize, width], ATTENTION_GAIN / Math.sqrt(headSize)],
    ["attn_k.weight", [heads * headSize, width], ATTENTION_GAIN],
    ["attn_v.weight", [heads * headSize, width]],
    ["attn_o.weight", [width, heads * headSize]],
  ];
  const layer = [...selfAttention, ...feedForward(recipe)];
  return {
    keys: {
      ...transformerKeys(recipe),
      decoder_block_count: layers,
      decoder_start_token_id: 0,
      "attention.relative_buckets_count": T5_BUCKETS,
    },
    body: [
      ...decoder(recipe, layer, "enc."),
      ...decoder(recipe, [...layer, ...under("cross_", selfAttention)], "dec."),
      ["enc.blk.0.attn_rel_b.weight", [T5_BUCKETS, heads]],
      ["dec.blk.0.attn_rel_b.weight", [T5_BUCKETS, heads]],
    ],
  };
}

/** An embedder. Its file names no pooling, so it gives the mean of a prompt's tokens. */
function bert(recipe: Dimensions): Layout {
  const { width } = recipe;
  const norm = (name: string): TensorRow[] => [
    [`${name}.weight`, [width]],
    [`${name}.bias`, [width], { deviation: 0.1 }],
  ];
  const layer = [
    ...attention(recipe).slice(1),
    ...norm("attn_output_norm"),
    ...feedForward(recipe).slice(2),
    ...norm("layer_output_norm"),
  ];
  return {
    keys: {
      ...transformerKeys(recipe),
      "attention.causal": false,
      "attention.layer_norm_epsilon": { f32: 1e-5 },
    },
    body: [
      ["position_embd.weight", [recipe.context, width], 0.5],
      ...norm("token_embd_norm"),
      ...blocks(Array(recipe.layers).fill(layer)),
    ],
    tied: true,
    tokenTypes: 1,
  };
}

export const ARCHITECTURES = {
  ...HYBRIDS,
  bert,
  t5,
  llama: (recipe) => ({
    keys: {
      ...transformerKeys(recipe),
      ...(recipe.experts > 0 && { expert_count: recipe.experts, expert_used_count: 2 }),
    },
    body: decoder(recipe, [...attention(recipe), ...feedForward(recipe)]),
    tied: recipe.tied,
  }),
  qwen3: (recipe) => ({
    keys: { ...transformerKeys(recipe), "rope.freq_base": { f32: 1e6 } },
    body: decoder(recipe, [...attention(recipe), ...queryAndKeyNorms(recipe), ...feedForward(recipe)]),
  }),
  // Windows on every other layer, and soft caps.
  gemma2: (recipe) => ({
    keys: { ...transformerKeys(recipe), "attention.sliding_window": recipe.slidingWindow },
    body: decoder(recipe, [
      ...attention(recipe),
      ...feedForward(recipe),
      ["post_attention_norm.weight", [recipe.width]],
      ["post_ffw_norm.weight", [recipe.width]],
    ]),
    tied: true,
  }),
  // Attention sinks, windows, and experts with biases.
  "gpt-oss": (recipe) => {
    const { width, heads, experts, feedForwardWidth } = recipe;
    return {
      keys: {
        ...transformerKeys(recipe),
        "attention.sliding_window": recipe.slidingWindow,
        expert_count: experts,
        expert_used_count: 2,
        expert_feed_forward_length: feedForwardWidth,
      },
      body: decoder(recipe, [
        ...attention(recipe),
        ...feedForward(recipe).slice(1),
        ["post_attention_norm.weight", [width]],
        ["attn_sinks.weight", [heads]],
        ["attn_output.bias", [width]],
        ["ffn_gate_inp.bias", [experts]],
        ["ffn_gate_exps.bias", [experts, feedForwardWidth]],
        ["ffn_up_exps.bias", [experts, feedForwardWidth]],
        ["ffn_down_exps.bias", [experts, width]],
      ]),
    };
  },
} satisfies Record<string, (recipe: Dimensions) => Layout>;

export function describeModel(
  recipe: Dimensions & { architecture: string },
  { keys, body, tied, tokenTypes }: Layout,
  vocabularySize: number,
): { metadata: Metadata; rows: TensorRow[] } {
  const { architecture, width } = recipe;
  const allKeys = {
    context_length: recipe.context,
    embedding_length: width,
    block_count: recipe.layers,
    "attention.layer_norm_rms_epsilon": { f32: 1e-5 },
    ...keys,
  };
  // Tied embeddings stay small, or the model would only repeat its last token.
  const embeddings: TensorRow = ["token_embd.weight", [vocabularySize, width], tied ? 0.5 : Math.sqrt(width)];
  const output: TensorRow = ["output.weight", [vocabularySize, width], LOGIT_GAIN];
  return {
    metadata: {
      "general.architecture": architecture,
      "tokenizer.ggml.token_type_count": tokenTypes,
      ...Object.fromEntries(Object.entries(allKeys).map(([key, value]) => [`${architecture}.${key}`, value])),
    },
    rows: tied ? [embeddings, ...body] : [embeddings, ...body, output],
  };
}
