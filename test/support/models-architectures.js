// The generated architectures that only tests use, beside the product's.
import { ARCHITECTURES } from "../../dist/check/models/architectures.js";
import {
  ATTENTION_GAIN,
  attention,
  decoder,
  feedForward,
  transformerKeys,
} from "../../dist/check/models/layers.js";
import { HYBRID_RELATIVES } from "./models-hybrid-relatives.js";

export const TEST_ARCHITECTURES = {
  ...ARCHITECTURES,
  ...HYBRID_RELATIVES,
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
  // Its feed-forward network has its gate and its input in one matrix.
  phi3: (recipe) => ({
    keys: transformerKeys(recipe),
    body: decoder(recipe, [
      ...attention(recipe),
      ["ffn_norm.weight", [recipe.width]],
      ["ffn_up.weight", [2 * recipe.feedForwardWidth, recipe.width]],
      ["ffn_down.weight", [recipe.width, recipe.feedForwardWidth]],
    ]),
  }),
};
