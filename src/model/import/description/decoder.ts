// What most decoders have in common: the names of their modules, the sizes in their configs, and their GGUF keys.
import Type from "typebox";
import { Layers, Positive, Size } from "../../checkpoint/config-numbers.js";
import type { Metadata } from "../../gguf/writer.js";
import type { ModelConfig } from "./config.js";
import { type Description, layerShapes, type Shapes } from "./family.js";
import { type Layout, listOf, nested } from "./layout.js";
import { half, interleavedHeads } from "./rearrange.js";
import { type Rope, readRope } from "./rope.js";
import { vector } from "./tensors.js";

/** A layout from one that is written for a single layer, with no prefixes. */
export const inLayers = (layout: Layout): Layout => nested("model.layers.#", "blk.#", layout);

export const DECODER_LAYOUT: Layout = {
  "model.embed_tokens": "token_embd",
  "model.norm": "output_norm",
  lm_head: "output",
  ...inLayers({
    input_layernorm: "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    post_attention_layernorm: "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
  }),
};

/** For the architectures in which llama.cpp's RoPE turns neighbouring rows. */
export function interleavedLayout(figure: (key: string) => number): Layout {
  const headSize =
    figure("attention.key_length") || figure("embedding_length") / figure("attention.head_count");
  const rows = interleavedHeads(headSize);
  return inLayers({ "self_attn.q_proj": { to: "attn_q", rows }, "self_attn.k_proj": { to: "attn_k", rows } });
}

/** For a family whose norms multiply by 1 + weight. llama.cpp's multiply by the weight. */
export function withNormsPlusOne(layout: Layout): Layout {
  const entries = Object.entries(layout).map(([name, places]) => [
    name,
    listOf(places).map((place) =>
      place.to.endsWith("norm") ? { ...place, values: (value: number) => value + 1 } : place,
    ),
  ]);
  return Object.fromEntries(entries);
}

/** The experts in this module of a layer: saved one by one, under these three names, or fused as transformers 5 holds them. */
export function expertsLayout(
  module: string,
  [gate, up, down] = ["gate_proj", "up_proj", "down_proj"],
): Layout {
  return inLayers({
    [`${module}.#.${gate}`]: "ffn_gate_exps",
    [`${module}.#.${up}`]: "ffn_up_exps",
    [`${module}.#.${down}`]: "ffn_down_exps",
    [`${module}.gate_up_proj`]: [
      { to: "ffn_gate_exps.weight", rows: half(0) },
      { to: "ffn_up_exps.weight", rows: half(1) },
    ],
    [`${module}.down_proj`]: "ffn_down_exps.weight",
  });
}

const Fields = Type.Object({
  hidden_size: Size,
  num_hidden_layers: Layers,
  num_attention_heads: Size,
  num_key_value_heads: Type.Optional(Size),
  head_dim: Type.Optional(Size),
  max_position_embeddings: Size,
  rms_norm_eps: Type.Optional(Positive),
  hidden_act: Type.Optional(Type.String()),
  tie_word_embeddings: Type.Optional(Type.Boolean()),
  is_causal: Type.Optional(Type.Boolean()),
  use_bidirectional_attention: Type.Optional(Type.Union([Type.Boolean(), Type.String()])),
});

/** What sets a family apart from the plainest decoder. */
interface Particulars extends Pick<Description, "metadata" | "finish"> {
  /** By default, as the config's usual fields say. Null for a model without RoPE. */
  rope?: Rope | null;
  /** They are added to the common keys, or replace them. */
  keys: Metadata;
  /** The tensors of one layer. */
  layer(layer: number): Shapes;
  /** The tensors outside the layers, beside the embeddings and the head. By default, `output_norm` alone. */
  others?: Shapes;
}

export class Decoder {
  readonly width: number;
  readonly layers: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly headSize: number;
  readonly #fields;

  /** `activation` is the `hidden_act` that llama.cpp has built into this architecture. */
  constructor(
    private readonly config: ModelConfig,
    activation = "silu",
  ) {
    const fields = config.read(Fields);
    this.#fields = fields;
    this.width = fields.hidden_size;
    this.layers = fields.num_hidden_layers;
    this.heads = fields.num_attention_heads;
    this.kvHeads = fields.num_key_value_heads ?? this.heads;
    this.headSize = fields.head_dim ?? this.width / this.heads;
    if (this.headSize % 2 !== 0 || this.headSize > 4096)
      throw new Error(`${config.path}: a head cannot have size ${this.headSize}.`);
    const { hidden_act: given = activation, use_bidirectional_attention: bidirectional } = fields;
    if (given !== activation) config.refuse(`its activation is ${given}, not ${activation}`);
    // "vision" concerns only the tokens of an image.
    if (fields.is_causal === false || (bidirectional && bidirectional !== "vision")) {
      const setting = bidirectional
        ? `use_bidirectional_attention is ${bidirectional}`
        : "is_causal is false";
      config.refuse(`its ${setting}, and Plateau runs a decoder with causal attention only`);
    }
  }

  attention({ headSize = this.headSize, kvHeads = this.kvHeads } = {}): Shapes {
    return {
      attn_norm: [this.width],
      attn_q: [this.heads * headSize, this.width],
      attn_k: [kvHeads * headSize, this.width],
      attn_v: [kvHeads * headSize, this.width],
      attn_output: [this.width, this.heads * headSize],
    };
  }

  /** The norms of each head's queries and keys. */
  headNorms(headSize = this.headSize): Shapes {
    return { attn_q_norm: [headSize], attn_k_norm: [headSize] };
  }

  feedForward(inner: number): Shapes {
    return { ffn_gate: [inner, this.width], ffn_up: [inner, this.width], ffn_down: [this.width, inner] };
  }

  experts(count: number, inner: number): Shapes {
    return {
      ffn_gate_inp: [count, this.width],
      ffn_gate_exps: [count, inner, this.width],
      ffn_up_exps: [count, inner, this.width],
      ffn_down_exps: [count, this.width, inner],
    };
  }

  describe(particulars: Particulars): Description {
    const {
      rope = readRope(this.config, this.headSize),
      keys,
      metadata,
      layer,
      others,
      finish,
    } = particulars;
    const { tie_word_embeddings: tiesHead, rms_norm_eps: epsilon = 1e-6 } = this.#fields;
    const embeds = this.config.sentence.poolingType !== undefined;
    return {
      keys: {
        context_length: rope?.contextTokens ?? this.#fields.max_position_embeddings,
        embedding_length: this.width,
        block_count: this.layers,
        "attention.head_count": this.heads,
        "attention.head_count_kv": this.kvHeads,
        "attention.key_length": this.headSize,
        "attention.value_length": this.headSize,
        "attention.layer_norm_rms_epsilon": { f32: epsilon },
        ...rope?.keys,
        ...keys,
      },
      metadata,
      required: {
        ...(others ?? { output_norm: [this.width] }),
        ...(!tiesHead && !embeds && { output: null }),
        ...layerShapes("blk", this.layers, layer),
      },
      tiesHead,
      finish(tensors) {
        if (rope?.divisors) tensors.set("rope_freqs.weight", vector(rope.divisors));
        finish?.(tensors);
      },
    };
  }
}
