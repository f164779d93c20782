// Rotary position embedding (RoPE) settings, in both the spellings that transformers has used.
import Type, { type Static } from "typebox";
import { Positive, Size } from "../../checkpoint/config-numbers.js";
import type { Metadata } from "../../gguf/writer.js";
import type { ModelConfig } from "./config.js";

const Fraction = Type.Number({ exclusiveMinimum: 0, maximum: 1 });

const Scaling = Type.Partial(
  Type.Object({
    type: Type.String(),
    rope_type: Type.String(),
    rope_theta: Positive,
    factor: Positive,
    partial_rotary_factor: Fraction,
    truncate: Type.Boolean(),
    low_freq_factor: Positive,
    high_freq_factor: Positive,
    original_max_position_embeddings: Size,
  }),
);

const Fields = Type.Object({
  max_position_embeddings: Size,
  partial_rotary_factor: Type.Optional(Fraction),
  rope_theta: Type.Optional(Positive),
  rope_scaling: Type.Optional(Scaling),
  /** A family with sliding windows may give each kind of layer its own. */
  rope_parameters: Type.Optional(
    Type.Object({
      ...Scaling.properties,
      full_attention: Type.Optional(Scaling),
      sliding_attention: Type.Optional(Scaling),
    }),
  ),
});

/** Settings that the import does not carry over, with the values at which they change nothing. */
const NEUTRAL: Record<string, unknown> = {
  beta_fast: 32,
  beta_slow: 1,
  truncate: true,
  partial_rotary_factor: 1,
};
const UNCOVERED = [...Object.keys(NEUTRAL), "attention_factor", "mscale", "mscale_all_dim"];

/** What only some of llama.cpp's architectures can follow: two settings, and two kinds of scaling. */
type Ability = "partial_rotary_factor" | "truncate" | "llama3" | "proportional";

export interface Rope {
  keys: Metadata;
  contextTokens: number;
  /** What each frequency is divided by. */
  divisors?: Float32Array;
}

/** Llama 3.1's RoPE scaling: low frequencies are divided by `factor`, high ones are kept, and those between are interpolated. */
function llama3Divisors(scaling: Static<typeof Scaling>, base: number, headSize: number): Float32Array {
  const { factor = 8, low_freq_factor: low = 1, high_freq_factor: high = 4 } = scaling;
  return Float32Array.from({ length: headSize / 2 }, (_, pair) => {
    const wavelength = 2 * Math.PI * base ** ((2 * pair) / headSize);
    const turns = (scaling.original_max_position_embeddings ?? 8192) / wavelength;
    const kept = turns <= low ? 0 : Math.min(1, (turns - low) / (high - low));
    return 1 / (kept + (1 - kept) / factor);
  });
}

/** Gemma 4's: the first pairs of a head turn as they would in a whole one, and the others stand still. */
function proportionalDivisors(
  { factor = 1, partial_rotary_factor: part = 1 }: Static<typeof Scaling>,
  headSize: number,
) {
  const turning = Math.floor((part * headSize) / 2);
  return Float32Array.from({ length: headSize / 2 }, (_, pair) => (pair < turning ? factor : 1e30));
}

/** Of the layers with full attention, where the kinds of layer differ. */
export function readRope(config: ModelConfig, headSize: number, abilities: Ability[] = []): Rope {
  const fields = config.read(Fields);
  const scaling = {
    partial_rotary_factor: fields.partial_rotary_factor,
    ...(fields.rope_parameters?.full_attention ?? fields.rope_parameters),
    ...fields.rope_scaling,
  };
  const type = fields.rope_scaling?.type ?? scaling.rope_type ?? scaling.type ?? "default";
  const can = (name: string) => abilities.includes(name as Ability);
  const isUncovered = ([name, value]: [string, unknown]) =>
    UNCOVERED.includes(name) && value != null && value !== NEUTRAL[name] && !can(name);
  const [uncovered] = (type !== "proportional" && Object.entries(scaling).find(isUncovered)) || [];
  if (uncovered) config.refuse(`its RoPE settings include ${uncovered}`);

  const base = scaling.rope_theta ?? fields.rope_theta ?? 1e4;
  const dimensions =
    type === "proportional" ? headSize : Math.floor(headSize * (scaling.partial_rotary_factor ?? 1));
  const keys = { "rope.dimension_count": dimensions, "rope.freq_base": { f32: base } };
  const contextTokens = fields.max_position_embeddings;
  const { factor = 1, original_max_position_embeddings: original = contextTokens } = scaling;
  const scaled = { ...keys, "rope.scaling.type": type, "rope.scaling.factor": { f32: factor } };
  // Dynamic scaling only begins past the trained context.
  if (type === "default" || type === "dynamic") return { keys, contextTokens };
  if (type === "linear") return { keys: scaled, contextTokens };
  if (type === "yarn") {
    return {
      keys: {
        ...scaled,
        "rope.scaling.original_context_length": original,
        "rope.scaling.yarn_truncate": scaling.truncate,
      },
      contextTokens: Math.max(contextTokens, Math.floor(original * factor)),
    };
  }
  if (type === "llama3" && can(type))
    return { keys, contextTokens, divisors: llama3Divisors(scaling, base, dimensions) };
  if (type === "proportional" && can(type))
    return { keys, contextTokens, divisors: proportionalDivisors(scaling, headSize) };
  return config.refuse(`its RoPE scaling is ${type}`);
}

/** The base of the layers with a window, whose RoPE llama.cpp never scales. Gemma 3 first named it `rope_local_base_freq`. */
export function slidingRopeKeys(config: ModelConfig): Metadata {
  const { rope_local_base_freq: older } = config.read(
    Type.Object({ rope_local_base_freq: Type.Optional(Positive) }),
  );
  const own = config.read(Fields).rope_parameters?.sliding_attention ?? {};
  const type = own.rope_type ?? own.type ?? "default";
  if (type !== "default") config.refuse(`the RoPE scaling of its sliding layers is ${type}`);
  return { "rope.freq_base_swa": { f32: own.rope_theta ?? older ?? 1e4 } };
}
