// The generated architectures that only tests use, beside the product's.
import { ARCHITECTURES } from "../../dist/check/models/architectures.js";
import { ATTENTION_GAIN, decoder, feedForward, transformerKeys } from "../../dist/check/models/layers.js";

export const TEST_ARCHITECTURES = {
  ...ARCHITECTURES,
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
    body: decoder(recipe, [
      ["attn_norm.weight", [recipe.width]],
      ["attn_q.weight", [recipe.heads * 48, recipe.width], ATTENTION_GAIN],
      ["attn_kv_a_mqa.weight", [80, recipe.width]],
      ["attn_kv_a_norm.weight", [64]],
      ["attn_k_b.weight", [recipe.heads, 64, 32]],
      ["attn_v_b.weight", [recipe.heads, 32, 64]],
      ["attn_output.weight", [recipe.width, recipe.heads * 32]],
      ...feedForward(recipe),
    ]),
  }),
  // ALiBi.
  mpt: (recipe) => ({
    keys: {
      ...transformerKeys(recipe),
      "attention.layer_norm_epsilon": { f32: 1e-5 },
      "attention.max_alibi_bias": { f32: 8 },
    },
    body: decoder(recipe, [
      ["attn_norm.weight", [recipe.width]],
      ["attn_qkv.weight", [3 * recipe.width, recipe.width]],
      ["attn_output.weight", [recipe.width, recipe.width]],
      ...feedForward(recipe).filter(([name]) => name !== "ffn_gate.weight"),
    ]),
  }),
  mamba: ({ width, layers }) => ({
    keys: {
      feed_forward_length: 0,
      "attention.head_count": 0,
      "ssm.conv_kernel": 4,
      "ssm.inner_size": 2 * width,
      "ssm.state_size": 16,
      "ssm.time_step_rank": 4,
    },
    body: decoder({ width, layers }, [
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
    ]),
  }),
};
