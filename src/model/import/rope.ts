// Rotary position embedding (RoPE) settings, in both the spellings that transformers has used.
import Type, { type Static, type TObject } from "typebox";
import { Positive, Size } from "../checkpoint/config-numbers.js";
import { NotImportable } from "../checkpoint/refusal.js";
import type { Metadata } from "../gguf/writer.js";

const Scaling = Type.Partial(
  Type.Object({
    type: Type.String(),
    rope_type: Type.String(),
    rope_theta: Positive,
    factor: Positive,
    low_freq_factor: Positive,
    high_freq_factor: Positive,
    original_max_position_embeddings: Size,
  }),
);

export const RopeFields = {
  max_position_embeddings: Size,
  partial_rotary_factor: Type.Optional(Type.Number()),
  rope_theta: Type.Optional(Positive),
  rope_scaling: Type.Optional(Scaling),
  rope_parameters: Type.Optional(Scaling),
};

/** Settings that the import does not carry over, with the values at which they change nothing. */
const NEUTRAL = { beta_fast: 32, beta_slow: 1, truncate: true, partial_rotary_factor: 1 };
const UNCOVERED = [...Object.keys(NEUTRAL), "attention_factor", "mscale", "mscale_all_dim"];

interface Rope {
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

export function readRope(
  source: string,
  config: Static<TObject<typeof RopeFields>>,
  defaultBase: number,
  headSize: number,
): Rope {
  const scaling = { ...config.rope_parameters, ...config.rope_scaling };
  const settings: Record<string, unknown> = {
    partial_rotary_factor: config.partial_rotary_factor,
    ...scaling,
  };
  const uncovered = UNCOVERED.find(
    (name) => settings[name] != null && settings[name] !== NEUTRAL[name as keyof typeof NEUTRAL],
  );
  if (uncovered) throw new NotImportable(source, `its RoPE settings include ${uncovered}`);

  const base = scaling.rope_theta ?? config.rope_theta ?? defaultBase;
  const keys = { "rope.dimension_count": headSize, "rope.freq_base": { f32: base } };
  const contextTokens = config.max_position_embeddings;
  const { factor = 1, original_max_position_embeddings: original = contextTokens } = scaling;
  const type = config.rope_scaling?.type ?? scaling.rope_type ?? scaling.type ?? "default";
  const scaled = { ...keys, "rope.scaling.type": type, "rope.scaling.factor": { f32: factor } };
  switch (type) {
    // Dynamic scaling only begins past the trained context.
    case "dynamic":
    case "default":
      return { keys, contextTokens };
    case "linear":
      return { keys: scaled, contextTokens };
    case "yarn":
      return {
        keys: { ...scaled, "rope.scaling.original_context_length": original },
        contextTokens: Math.max(contextTokens, Math.floor(original * factor)),
      };
    case "llama3":
      return { keys, contextTokens, divisors: llama3Divisors(scaling, base, headSize) };
    default:
      throw new NotImportable(source, `its RoPE scaling is ${type}`);
  }
}
