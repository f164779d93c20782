// Nemotron-H, and the Nemotrons that followed it. A layer has just one part: Mamba-2, attention, an MLP, or experts.
import Type from "typebox";
import { Positive, Size } from "../../checkpoint/config-numbers.js";
import type { ModelConfig } from "../description/config.js";
import { Decoder, inLayers } from "../description/decoder.js";
import type { Description, Family } from "../description/family.js";
import type { Layout } from "../description/layout.js";
import { interleavedHeads } from "../description/rearrange.js";
import { layerKinds, mambaLayout, mambaMixer, type Part, sizeIn } from "../description/recurrent.js";

const DEFAULTS = {
  ...{ head_dim: 128, num_key_value_heads: 8, max_position_embeddings: 4096, layer_norm_epsilon: 1e-5 },
  ...{ mamba_num_heads: 128, mamba_head_dim: 64, ssm_state_size: 128, n_groups: 8, conv_kernel: 4 },
  ...{ norm_topk_prob: true, routed_scaling_factor: 1 },
};

function layout(figure: (key: string) => number): Layout {
  // Without RoPE any order would do. This is that of llama.cpp's converter, so an adapter fits its files too.
  const rows = interleavedHeads(figure("attention.key_length"));
  return {
    "model.embeddings": "token_embd",
    "model.norm_f": "output_norm",
    lm_head: "output",
    ...inLayers({
      norm: "attn_norm",
      ...mambaLayout("mixer", figure),
      "mixer.q_proj": { to: "attn_q", rows },
      "mixer.k_proj": { to: "attn_k", rows },
      "mixer.v_proj": "attn_v",
      "mixer.o_proj": "attn_output",
      "mixer.up_proj": "ffn_up",
      "mixer.down_proj": "ffn_down",
      "mixer.gate": "ffn_gate_inp",
      "mixer.gate.e_score_correction_bias": "exp_probs_b.bias",
      "mixer.fc1_latent_proj": "ffn_latent_down",
      "mixer.fc2_latent_proj": "ffn_latent_up",
      "mixer.shared_experts.up_proj": "ffn_up_shexp",
      "mixer.shared_experts.down_proj": "ffn_down_shexp",
      // The experts one by one, and then fused.
      "mixer.experts.#.up_proj": "ffn_up_exps",
      "mixer.experts.#.down_proj": "ffn_down_exps",
      "mixer.experts.up_proj": "ffn_up_exps.weight",
      "mixer.experts.down_proj": "ffn_down_exps.weight",
    }),
  };
}

const KINDS = { M: "linear_attention", "*": "full_attention", "-": "mlp", E: "moe" } as const;

const Layers = Type.Partial(
  Type.Object({ layers_block_type: Type.Array(Type.String()), hybrid_override_pattern: Type.String() }),
);
const Fields = Type.Object({
  layer_norm_epsilon: Positive,
  mamba_num_heads: Size,
  mamba_head_dim: Size,
  ssm_state_size: Size,
  n_groups: Size,
  conv_kernel: Size,
});
const Experts = Type.Object({
  n_routed_experts: Size,
  num_experts_per_tok: Size,
  moe_intermediate_size: Size,
  moe_shared_expert_intermediate_size: Size,
  moe_latent_size: Type.Optional(Size),
  norm_topk_prob: Type.Boolean(),
  routed_scaling_factor: Positive,
});

/** Published configs spell the layers with a character each, and transformers 5 saves a list. */
function kindsOf(config: ModelConfig) {
  const { layers_block_type: list, hybrid_override_pattern: pattern = "ME*-" } = config.read(Layers);
  const types = list ?? Array.from(pattern, (letter) => KINDS[letter as keyof typeof KINDS] ?? letter);
  return layerKinds(config.withDefaults({ layer_types: types }), types.length, Object.values(KINDS));
}

function mlp(config: ModelConfig, width: number, kinds: string[]): Part {
  const { intermediate_size: inner } = config.read(Type.Object({ intermediate_size: Size }));
  return {
    keys: { feed_forward_length: sizeIn(kinds, "mlp", inner) },
    shapes: { ffn_up: [inner, width], ffn_down: [width, inner] },
  };
}

function experts(config: ModelConfig, width: number, kinds: string[]): Part {
  if (kinds.includes("mlp")) config.refuse("it has both layers of experts and plain MLPs");
  config.allowOnly({ n_group: 1, mlp_bias: false });
  const fields = config.read(Experts);
  const {
    n_routed_experts: count,
    moe_intermediate_size: inner,
    moe_shared_expert_intermediate_size: shared,
  } = fields;
  // The routed experts may work in a narrower space than the layer's.
  const { moe_latent_size: latent } = fields;
  return {
    keys: {
      feed_forward_length: sizeIn(kinds, "moe", inner),
      expert_count: count,
      expert_used_count: fields.num_experts_per_tok,
      expert_feed_forward_length: inner,
      expert_shared_feed_forward_length: shared,
      expert_weights_norm: fields.norm_topk_prob,
      expert_weights_scale: { f32: fields.routed_scaling_factor },
      moe_latent_size: latent,
    },
    shapes: {
      ffn_gate_inp: [count, width],
      "exp_probs_b.bias": [count],
      ffn_up_exps: [count, inner, latent ?? width],
      ffn_down_exps: [count, latent ?? width, inner],
      ffn_up_shexp: [shared, width],
      ffn_down_shexp: [width, shared],
      ...(latent && { ffn_latent_down: [latent, width], ffn_latent_up: [width, latent] }),
    },
  };
}

function describe(config: ModelConfig, feedForwardOf: typeof mlp): Description {
  config.allowOnly({
    mlp_hidden_act: "relu2",
    mamba_hidden_act: "silu",
    use_conv_bias: true,
    use_bias: false,
  });
  const kinds = kindsOf(config);
  const decoder = new Decoder(config.with({ num_hidden_layers: kinds.length }));
  const fields = config.read(Fields);
  const mixer = mambaMixer(config, decoder.width, {
    heads: fields.mamba_num_heads,
    headSize: fields.mamba_head_dim,
    groups: fields.n_groups,
    stateSize: fields.ssm_state_size,
    taps: fields.conv_kernel,
  });
  const feedForward = feedForwardOf(config, decoder.width, kinds);
  const epsilon = { f32: fields.layer_norm_epsilon };
  return decoder.describe({
    rope: null,
    keys: {
      ...mixer.keys,
      ...feedForward.keys,
      "attention.head_count_kv": sizeIn(kinds, "full_attention", decoder.kvHeads),
      "attention.layer_norm_epsilon": epsilon,
      "attention.layer_norm_rms_epsilon": epsilon,
    },
    layer(layer) {
      if (kinds[layer] === "linear_attention") return mixer.shapes;
      return kinds[layer] === "full_attention"
        ? decoder.attention()
        : { attn_norm: [decoder.width], ...feedForward.shapes };
    },
  });
}

export const nemotronH: Family = {
  architecture: "nemotron_h",
  modelTypes: { nemotron_h: DEFAULTS },
  // transformers 5 saves the sizes of experts for a model that has none, so only the layers tell.
  accepts: (config) => !kindsOf(config).includes("moe"),
  moduleName: (stored) => stored.replace(/^backbone\b/, "model"),
  layout,
  describe: (config) => describe(config, mlp),
};

export const nemotronHExperts: Family = {
  ...nemotronH,
  architecture: "nemotron_h_moe",
  accepts: undefined,
  describe: (config) => describe(config, experts),
};
