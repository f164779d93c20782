// Gemma 4: dense, with experts, or of the E-series, which has embeddings for each layer and layers that share KV.
import Type from "typebox";
import { Positive, Size } from "../../checkpoint/config-numbers.js";
import type { ModelConfig } from "../description/config.js";
import { Decoder, expertsLayout, inLayers } from "../description/decoder.js";
import { eachLayer, type Family, type Shapes } from "../description/family.js";
import { readRope, slidingRopeKeys } from "../description/rope.js";
import { vector } from "../description/tensors.js";
import { slidingLayers, windowKeys } from "../description/window.js";
import { GELU, GEMMA_DEFAULTS, GEMMA_LAYOUT, gemmaNorms } from "./gemma3.js";

const DEFAULTS = {
  ...GEMMA_DEFAULTS,
  ...{ num_hidden_layers: 30, sliding_window: 512, global_head_dim: 512, hidden_size_per_layer_input: 256 },
  rope_parameters: { full_attention: { rope_type: "proportional", partial_rotary_factor: 0.25 } },
};
const UNIFIED = {
  ...DEFAULTS,
  max_position_embeddings: 262_144,
  sliding_window: 1024,
  hidden_size_per_layer_input: 0,
};

const LAYOUT = {
  ...GEMMA_LAYOUT,
  "model.embed_tokens_per_layer": "per_layer_token_embd",
  "model.per_layer_model_projection": "per_layer_model_proj",
  "model.per_layer_projection_norm": "per_layer_proj_norm",
  ...expertsLayout("experts"),
  ...inLayers({
    layer_scalar: "layer_output_scale.weight",
    per_layer_input_gate: "inp_gate",
    per_layer_projection: "proj",
    post_per_layer_input_norm: "post_norm",
    "router.proj": "ffn_gate_inp",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    pre_feedforward_layernorm_2: "pre_ffw_norm_2",
    post_feedforward_layernorm_1: "post_ffw_norm_1",
    post_feedforward_layernorm_2: "post_ffw_norm_2",
  }),
};

const Count = Type.Integer({ minimum: 0, maximum: 2 ** 31 });
const Heads = Type.Partial(Type.Object({ head_dim: Size, num_key_value_heads: Size }));
const Fields = Type.Object({
  intermediate_size: Size,
  global_head_dim: Size,
  ...Type.Partial(
    Type.Object({
      num_global_key_value_heads: Size,
      per_layer_config: Type.Record(Type.String(), Heads),
      attention_k_eq_v: Type.Boolean(),
      num_kv_shared_layers: Count,
      use_double_wide_mlp: Type.Boolean(),
      hidden_size_per_layer_input: Count,
      enable_moe_block: Type.Boolean(),
      final_logit_softcapping: Positive,
    }),
  ).properties,
});
const Experts = Type.Object({ num_experts: Size, top_k_experts: Size, moe_intermediate_size: Size });

/** Layers with full attention have heads of their own: in two fields as published, or by layer as transformers 5 saves them. */
function headsByLayer(config: ModelConfig, decoder: Decoder, slides: boolean[]) {
  const fields = config.read(Fields);
  const ofFull = {
    head_dim: fields.global_head_dim,
    num_key_value_heads: fields.attention_k_eq_v ? fields.num_global_key_value_heads : undefined,
  };
  const listed = fields.per_layer_config && Object.entries(fields.per_layer_config);
  return slides.map((isSliding, layer) => {
    const own = listed ? listed.find(([key]) => Number(key) === layer)?.[1] : isSliding ? undefined : ofFull;
    return {
      headSize: own?.head_dim ?? decoder.headSize,
      kvHeads: own?.num_key_value_heads ?? decoder.kvHeads,
    };
  });
}

/** llama.cpp takes the shared KV from the last two layers that have any: one with a window, and then one without. */
function checkSharing(config: ModelConfig, slides: boolean[], layersWithKv: number): void {
  const endsAsExpected = slides[layersWithKv - 2] === true && slides[layersWithKv - 1] === false;
  if (layersWithKv < 2 || (layersWithKv < slides.length && !endsAsExpected))
    config.refuse("its layers with KV of their own do not end with a sliding one and a full one");
}

function expertShapes(decoder: Decoder, count: number, inner: number): Shapes {
  const width = [decoder.width];
  return {
    ...decoder.experts(count, inner),
    ...{ "ffn_gate_inp.scale": width, "ffn_down_exps.scale": [count] },
    ...{ pre_ffw_norm_2: width, post_ffw_norm_1: width, post_ffw_norm_2: width },
  };
}

export const gemma4: Family = {
  architecture: "gemma4",
  modelTypes: {
    gemma4_text: DEFAULTS,
    gemma4: DEFAULTS,
    gemma4_unified_text: UNIFIED,
    gemma4_unified: UNIFIED,
  },
  layout: () => LAYOUT,
  describe(config) {
    config.allowOnly({ hidden_activation: GELU, attention_bias: false });
    const decoder = new Decoder(config, GELU);
    const { width, layers } = decoder;
    const fields = config.read(Fields);
    const {
      hidden_size_per_layer_input: ownWidth = 0,
      num_kv_shared_layers: sharing = 0,
      final_logit_softcapping: cap,
    } = fields;
    const experts = fields.enable_moe_block ? config.read(Experts) : undefined;
    // transformers gives the last layer full attention, whatever the config says.
    const slides = slidingLayers(config, layers, (layer) => layer % 6 !== 5).with(-1, false);
    const layersWithKv = layers - sharing;
    checkSharing(config, slides, layersWithKv);
    const heads = headsByLayer(config, decoder, slides);
    const fullHeadSize = heads.at(-1)?.headSize as number;
    const rope = readRope(config, fullHeadSize, ["proportional"]);
    const inners = eachLayer(
      layers,
      (layer) => fields.intermediate_size * (fields.use_double_wide_mlp && layer >= layersWithKv ? 2 : 1),
    );
    /** Published checkpoints also hold weights that a layer which shares KV never reads. */
    const unusedIn = (layer: number) => {
      if (layer >= layersWithKv) return ["attn_k", "attn_k_norm", "attn_v"];
      return fields.attention_k_eq_v && !slides[layer] ? ["attn_v"] : [];
    };

    return decoder.describe({
      rope,
      keys: {
        feed_forward_length: Int32Array.from(inners),
        embedding_length_per_layer_input: ownWidth,
        final_logit_softcapping: { f32: cap ?? 0 },
        expert_count: experts?.num_experts,
        expert_used_count: experts?.top_k_experts,
        expert_feed_forward_length: experts?.moe_intermediate_size,
        "attention.head_count_kv": Int32Array.from(heads, ({ kvHeads }) => kvHeads),
        "attention.key_length": fullHeadSize,
        "attention.value_length": fullHeadSize,
        "attention.key_length_swa": decoder.headSize,
        "attention.value_length_swa": decoder.headSize,
        "attention.shared_kv_layers": sharing,
        "rope.dimension_count_swa": decoder.headSize,
        ...windowKeys(config, slides),
        ...slidingRopeKeys(config),
      },
      others: {
        output_norm: [width],
        ...(ownWidth > 0 && {
          per_layer_token_embd: null,
          per_layer_model_proj: [layers * ownWidth, width],
          per_layer_proj_norm: [ownWidth],
        }),
      },
      layer(layer) {
        const shapes: Shapes = {
          ...decoder.attention(heads[layer]),
          ...decoder.headNorms(heads[layer]?.headSize),
          ...gemmaNorms(width),
          ...decoder.feedForward(inners[layer] as number),
          ...(experts && expertShapes(decoder, experts.num_experts, experts.moe_intermediate_size)),
          ...(ownWidth > 0 && { inp_gate: [ownWidth, width], proj: [width, ownWidth], post_norm: [width] }),
        };
        for (const name of unusedIn(layer)) delete shapes[name];
        return shapes;
      },
      finish(tensors) {
        if (!rope.divisors)
          tensors.set("rope_freqs.weight", vector(new Float32Array(fullHeadSize / 2).fill(1)));
        for (let layer = 0; layer < layers; layer++)
          for (const name of unusedIn(layer)) tensors.delete(`blk.${layer}.${name}.weight`);
      },
    });
  },
};
