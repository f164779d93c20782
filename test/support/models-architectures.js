// What llama.cpp expects of each generated architecture: its own keys, and tensors as [name, shape, gain].

// Sharp attention makes every token of the context matter, and spread logits make near-ties rare.
const ATTENTION_GAIN = 1.5;
const LOGIT_GAIN = 3;

function attention({ width, heads, kvHeads, headSize }) {
  return [
    ["attn_norm.weight", [width]],
    ["attn_q.weight", [heads * headSize, width], ATTENTION_GAIN],
    ["attn_k.weight", [kvHeads * headSize, width], ATTENTION_GAIN],
    ["attn_v.weight", [kvHeads * headSize, width]],
    ["attn_output.weight", [width, heads * headSize]],
  ];
}

function feedForward({ width, feedForwardWidth, experts }) {
  const [suffix, stack] = experts ? ["_exps", [experts]] : ["", []];
  return [
    ["ffn_norm.weight", [width]],
    ...(experts ? [["ffn_gate_inp.weight", [experts, width]]] : []),
    [`ffn_gate${suffix}.weight`, [...stack, feedForwardWidth, width]],
    [`ffn_up${suffix}.weight`, [...stack, feedForwardWidth, width]],
    [`ffn_down${suffix}.weight`, [...stack, width, feedForwardWidth]],
  ];
}

function transformerKeys(recipe) {
  return {
    feed_forward_length: recipe.feedForwardWidth,
    "attention.head_count": recipe.heads,
    "attention.head_count_kv": recipe.kvHeads,
    "attention.key_length": recipe.headSize,
    "attention.value_length": recipe.headSize,
  };
}

const ARCHITECTURES = {
  llama: (recipe) => ({
    keys: {
      ...transformerKeys(recipe),
      ...(recipe.experts && { expert_count: recipe.experts, expert_used_count: 2 }),
    },
    layer: [...attention(recipe), ...feedForward(recipe)],
    tied: recipe.tied,
  }),
  gemma2: (recipe) => ({
    keys: { ...transformerKeys(recipe), "attention.sliding_window": recipe.slidingWindow },
    layer: [
      ...attention(recipe),
      ...feedForward(recipe),
      ["post_attention_norm.weight", [recipe.width]],
      ["post_ffw_norm.weight", [recipe.width]],
    ],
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
      layer: [
        ...attention(recipe),
        ...feedForward(recipe).slice(1),
        ["post_attention_norm.weight", [width]],
        ["attn_sinks.weight", [heads]],
        ["attn_output.bias", [width]],
        ["ffn_gate_inp.bias", [experts]],
        ["ffn_gate_exps.bias", [experts, feedForwardWidth]],
        ["ffn_up_exps.bias", [experts, feedForwardWidth]],
        ["ffn_down_exps.bias", [experts, width]],
      ],
    };
  },
  // Latent attention: one KV head of 64 + 16, whose values are the first 64.
  deepseek2: (recipe) => ({
    keys: {
      ...transformerKeys({ ...recipe, kvHeads: 1 }),
      "attention.key_length": 80,
      "attention.value_length": 64,
      "attention.key_length_mla": 48,
      "attention.value_length_mla": 32,
      "attention.q_lora_rank": 0,
      "attention.kv_lora_rank": 64,
      "rope.dimension_count": 16,
      leading_dense_block_count: recipe.layers,
      expert_feed_forward_length: 32,
      expert_shared_count: 0,
    },
    layer: [
      ["attn_norm.weight", [recipe.width]],
      ["attn_q.weight", [recipe.heads * 48, recipe.width], ATTENTION_GAIN],
      ["attn_kv_a_mqa.weight", [80, recipe.width]],
      ["attn_kv_a_norm.weight", [64]],
      ["attn_k_b.weight", [recipe.heads, 64, 32]],
      ["attn_v_b.weight", [recipe.heads, 32, 64]],
      ["attn_output.weight", [recipe.width, recipe.heads * 32]],
      ...feedForward(recipe),
    ],
  }),
  // ALiBi.
  mpt: (recipe) => ({
    keys: {
      ...transformerKeys(recipe),
      "attention.layer_norm_epsilon": { f32: 1e-5 },
      "attention.max_alibi_bias": { f32: 8 },
    },
    layer: [
      ["attn_norm.weight", [recipe.width]],
      ["attn_qkv.weight", [3 * recipe.width, recipe.width]],
      ["attn_output.weight", [recipe.width, recipe.width]],
      ...feedForward(recipe).filter(([name]) => name !== "ffn_gate.weight"),
    ],
  }),
  mamba: ({ width }) => ({
    keys: {
      feed_forward_length: 0,
      "attention.head_count": 0,
      "ssm.conv_kernel": 4,
      "ssm.inner_size": 2 * width,
      "ssm.state_size": 16,
      "ssm.time_step_rank": 4,
    },
    layer: [
      ["attn_norm.weight", [width]],
      ["ssm_in.weight", [4 * width, width]],
      ["ssm_conv1d.weight", [2 * width, 4]],
      ["ssm_conv1d.bias", [2 * width]],
      ["ssm_x.weight", [4 + 2 * 16, 2 * width]],
      ["ssm_dt.weight", [2 * width, 4]],
      ["ssm_dt.bias", [2 * width]],
      ["ssm_a", [2 * width, 16]],
      ["ssm_d", [2 * width]],
      ["ssm_out.weight", [width, 2 * width]],
    ],
  }),
};

export function describeModel(recipe, vocabularySize) {
  const { architecture, layers, width } = recipe;
  const { keys, layer, tied } = ARCHITECTURES[architecture](recipe);
  const allKeys = {
    context_length: recipe.context,
    embedding_length: width,
    block_count: layers,
    "attention.layer_norm_rms_epsilon": { f32: 1e-5 },
    ...keys,
  };
  const blocks = Array.from({ length: layers }, (_, index) =>
    layer.map(([name, ...rest]) => [`blk.${index}.${name}`, ...rest]),
  );
  return {
    metadata: {
      "general.architecture": architecture,
      ...Object.fromEntries(Object.entries(allKeys).map(([key, value]) => [`${architecture}.${key}`, value])),
    },
    rows: [
      // Tied embeddings stay small, or the model would only repeat its last token.
      ["token_embd.weight", [vocabularySize, width], tied ? 0.5 : Math.sqrt(width)],
      ...blocks.flat(),
      ["output_norm.weight", [width]],
      ...(tied ? [] : [["output.weight", [vocabularySize, width], LOGIT_GAIN]]),
    ],
  };
}
