// The generated hybrids: models in which some layers attend, and the others keep a state for each sequence.
import type { Metadata } from "../../model/gguf/writer.js";
import {
  attention,
  blocks,
  type Dimensions,
  feedForward,
  type Layout,
  queryAndKeyNorms,
  transformerKeys,
} from "./layers.js";
import type { Spread, TensorRow } from "./weights.js";

// A state loses about a hundredth of itself at each token, so it remembers the start of a long prompt.
const DECAY_RATE: Spread = { mean: -0.15, deviation: 0.08 };
const STEP_BIAS: Spread = { mean: -3, deviation: 0.5 };
const CONVOLUTION_TAPS = 4;
const MAMBA_HEAD_SIZE = 32;

/** For each layer, one value if it attends and another if it keeps a state. */
function byLayer<T>({ layers, attentionInterval = 2 }: Dimensions, attending: T, recurrent: T): T[] {
  return Array.from({ length: layers }, (_, index) =>
    (index + 1) % attentionInterval === 0 ? attending : recurrent,
  );
}

/** llama.cpp takes a layer with no KV heads for a recurrent one. */
const kvHeadsByLayer = (recipe: Dimensions): Metadata => ({
  "attention.head_count_kv": Int32Array.from(byLayer(recipe, recipe.kvHeads, 0)),
});

const stateKeys = (innerWidth: number, heads: number, groups: number, stateSize: number): Metadata => ({
  "ssm.conv_kernel": CONVOLUTION_TAPS,
  "ssm.inner_size": innerWidth,
  "ssm.time_step_rank": heads,
  "ssm.group_count": groups,
  "ssm.state_size": stateSize,
});

/** The keys and the tensors of one kind of layer. */
interface Mixer {
  keys: Metadata;
  layer: TensorRow[];
}

function gatedDeltaNet({ width, stateSize = 32, stateGroups = width / stateSize }: Dimensions): Mixer {
  const inner = 2 * width;
  const heads = inner / stateSize;
  const channels = inner + 2 * stateGroups * stateSize;
  return {
    keys: stateKeys(inner, heads, stateGroups, stateSize),
    layer: [
      ["attn_norm.weight", [width]],
      ["attn_qkv.weight", [channels, width]],
      ["attn_gate.weight", [inner, width]],
      ["ssm_conv1d.weight", [channels, CONVOLUTION_TAPS]],
      ["ssm_alpha.weight", [heads, width]],
      ["ssm_beta.weight", [heads, width]],
      ["ssm_dt.bias", [heads], STEP_BIAS],
      ["ssm_a", [heads], DECAY_RATE],
      ["ssm_norm.weight", [stateSize]],
      ["ssm_out.weight", [width, inner]],
    ],
  };
}

/** GPUs have no kernel for a state under 128. */
function mamba2({ width, stateSize = 128, stateGroups = 2 }: Dimensions): Mixer {
  const inner = 2 * width;
  const heads = inner / MAMBA_HEAD_SIZE;
  const channels = inner + 2 * stateGroups * stateSize;
  return {
    keys: stateKeys(inner, heads, stateGroups, stateSize),
    layer: [
      ["attn_norm.weight", [width]],
      ["ssm_in.weight", [inner + channels + heads, width]],
      ["ssm_conv1d.weight", [channels, CONVOLUTION_TAPS]],
      ["ssm_conv1d.bias", [channels]],
      ["ssm_dt.bias", [heads], STEP_BIAS],
      ["ssm_a", [heads, 1], DECAY_RATE],
      ["ssm_d", [heads, 1]],
      ["ssm_norm.weight", [stateGroups, inner / stateGroups]],
      ["ssm_out.weight", [width, inner]],
    ],
  };
}

/** The expert that every token uses. */
const sharedExpert = (recipe: Dimensions): TensorRow[] =>
  feedForward({ ...recipe, experts: 0 })
    .slice(1)
    .map(([name, shape]) => [name.replace(".", "_shexp."), shape]);

const expertKeys = ({ experts, feedForwardWidth }: Dimensions): Metadata => ({
  expert_count: experts,
  expert_used_count: 2,
  expert_feed_forward_length: feedForwardWidth,
  expert_shared_feed_forward_length: feedForwardWidth,
});

/** Each layer is an attending or a recurrent mixer, and then `rest`. */
const mixedBlocks = (recipe: Dimensions, attending: TensorRow[], recurrent: TensorRow[], rest: TensorRow[]) =>
  blocks(byLayer(recipe, attending, recurrent).map((mixer) => [...mixer, ...rest]));

function qwen35(recipe: Dimensions): Layout {
  const { width, heads, headSize, experts, attentionInterval = 2 } = recipe;
  const { keys, layer } = gatedDeltaNet(recipe);
  // Each head's query is followed by a gate of the same size.
  const gatedAttention = attention(recipe).map(
    ([name, shape, gain]): TensorRow => [
      name,
      name === "attn_q.weight" ? [2 * heads * headSize, width] : shape,
      gain,
    ],
  );
  const rest: TensorRow[] = [["post_attention_norm.weight", [width]], ...feedForward(recipe).slice(1)];
  if (experts) rest.push(...sharedExpert(recipe), ["ffn_gate_inp_shexp.weight", [width]]);
  // The rotated pairs are dealt out to time, height and width, which are all the same for text.
  const pairs = headSize / 8;
  const third = Math.ceil(pairs / 3);
  return {
    keys: {
      ...transformerKeys(recipe),
      ...keys,
      ...(experts > 0 && expertKeys(recipe)),
      full_attention_interval: attentionInterval,
      "rope.freq_base": { f32: 1e7 },
      "rope.dimension_count": 2 * pairs,
      "rope.dimension_sections": Int32Array.of(third, third, pairs - 2 * third, 0),
    },
    body: [
      ...mixedBlocks(recipe, [...gatedAttention, ...queryAndKeyNorms(recipe)], layer, rest),
      ["output_norm.weight", [width]],
    ],
    tied: recipe.tied,
  };
}

/** Its only state is the last two inputs of each convolution. */
function lfm2(recipe: Dimensions): Layout {
  const { width } = recipe;
  const taps = 3;
  const convolution: TensorRow[] = [
    ["attn_norm.weight", [width]],
    ["shortconv.in_proj.weight", [3 * width, width]],
    ["shortconv.conv.weight", [width, taps]],
    ["shortconv.out_proj.weight", [width, width]],
  ];
  return {
    keys: { ...transformerKeys(recipe), ...kvHeadsByLayer(recipe), "shortconv.l_cache": taps },
    body: [
      ...mixedBlocks(
        recipe,
        [...attention(recipe), ...queryAndKeyNorms(recipe)],
        convolution,
        feedForward(recipe),
      ),
      ["token_embd_norm.weight", [width]],
    ],
    tied: recipe.tied,
  };
}

function granitehybrid(recipe: Dimensions): Layout {
  const { keys, layer } = mamba2({ stateGroups: 1, ...recipe });
  const rest = [...feedForward(recipe), ...(recipe.experts ? sharedExpert(recipe) : [])];
  return {
    keys: {
      ...transformerKeys(recipe),
      ...kvHeadsByLayer(recipe),
      ...keys,
      ...(recipe.experts > 0 && expertKeys(recipe)),
      // This is how a file says that its attention has no rotation.
      "rope.scaling.finetuned": false,
    },
    body: [...mixedBlocks(recipe, attention(recipe), layer, rest), ["output_norm.weight", [recipe.width]]],
    tied: recipe.tied,
  };
}

/** A feed-forward network is a layer of its own here, so the file has twice the recipe's layers. */
function nemotronH(recipe: Dimensions): Layout {
  const { width, feedForwardWidth } = recipe;
  const { keys, layer } = mamba2(recipe);
  const network: TensorRow[] = [
    ["attn_norm.weight", [width]],
    ["ffn_up.weight", [feedForwardWidth, width]],
    ["ffn_down.weight", [width, feedForwardWidth]],
  ];
  const interleave = <T>(attending: T, recurrent: T, between: T) =>
    byLayer(recipe, attending, recurrent).flatMap((mixer) => [mixer, between]);
  return {
    keys: {
      ...transformerKeys(recipe),
      ...keys,
      block_count: 2 * recipe.layers,
      "attention.head_count_kv": Int32Array.from(interleave(recipe.kvHeads, 0, 0)),
      feed_forward_length: Int32Array.from(interleave(0, 0, feedForwardWidth)),
      "attention.layer_norm_epsilon": { f32: 1e-5 },
    },
    body: [...blocks(interleave(attention(recipe), layer, network)), ["output_norm.weight", [width]]],
  };
}

export const HYBRIDS = { qwen35, qwen35moe: qwen35, lfm2, granitehybrid, nemotron_h: nemotronH };
