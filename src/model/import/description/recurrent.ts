// What the hybrid families have in common: a kind for each layer, a short convolution, and the Mamba-2 mixer.
import Type from "typebox";
import type { Metadata } from "../../gguf/writer.js";
import type { ModelConfig } from "./config.js";
import type { Shapes } from "./family.js";
import type { Layout, Place } from "./layout.js";

/** One part of a layer: the model's GGUF keys for it, and its tensors. */
export interface Part {
  keys: Metadata;
  shapes: Shapes;
}

/** The expert that every token goes through. */
export const sharedExpert = ({ width }: { width: number }, inner: number): Shapes => ({
  ffn_gate_shexp: [inner, width],
  ffn_up_shexp: [inner, width],
  ffn_down_shexp: [width, inner],
});

/** transformers 5 reads these as the names that it now uses. */
const OLDER_KINDS = new Map([
  ["mamba", "linear_attention"],
  ["attention", "full_attention"],
]);

/** The config's `layer_types`, which must all be among `kinds`. */
export function layerKinds<const Kind extends string>(
  config: ModelConfig,
  layers: number,
  kinds: Kind[],
): Kind[] {
  const { layer_types: types } = config.read(Type.Object({ layer_types: Type.Array(Type.String()) }));
  if (types.length !== layers) throw new Error(`${config.path}: layer_types must have ${layers} entries.`);
  return types.map(
    (type) =>
      kinds.find((kind) => kind === (OLDER_KINDS.get(type) ?? type)) ??
      config.refuse(`its layer_types include ${type}`),
  );
}

/** llama.cpp tells a layer's kind by which of its sizes are 0. */
export const sizeIn = (kinds: string[], wanted: string, size: number) =>
  Int32Array.from(kinds, (kind) => (kind === wanted ? size : 0));

/** PyTorch holds a convolution of each channel alone as [channels, 1, taps]. */
export const convolution = (to: string): Place => ({
  to,
  shape: (shape) => shape.filter((_, axis) => axis !== 1),
});

/** A state decays at the rate A, which is negative. A checkpoint holds the logarithm of -A. */
export const DECAY_RATES: Place = { to: "ssm_a", values: (logarithm) => -Math.exp(logarithm) };

const asColumn = (shape: number[]) => [...shape, 1];

/** The modules of a Mamba-2 mixer that has this name in its layer. */
export function mambaLayout(mixer: string, figure: (key: string) => number): Layout {
  const groups = figure("ssm.group_count");
  return {
    [`${mixer}.in_proj`]: "ssm_in",
    [`${mixer}.conv1d`]: convolution("ssm_conv1d"),
    [`${mixer}.dt_bias`]: "ssm_dt.bias",
    [`${mixer}.A_log`]: { ...DECAY_RATES, shape: asColumn },
    [`${mixer}.D`]: { to: "ssm_d", shape: asColumn },
    [`${mixer}.norm`]: { to: "ssm_norm", shape: ([width = 0]) => [groups, width / groups] },
    [`${mixer}.out_proj`]: "ssm_out",
  };
}

interface MambaSizes {
  heads: number;
  headSize: number;
  groups: number;
  stateSize: number;
  taps: number;
}

const StepLimit = Type.Object({ time_step_limit: Type.Optional(Type.Array(Type.Unknown())) });

export function mambaMixer(config: ModelConfig, width: number, sizes: MambaSizes): Part {
  // JSON has no infinity, so an open upper limit is anything but a number.
  const [least = 0, most] = config.read(StepLimit).time_step_limit ?? [];
  if (least !== 0 || typeof most === "number") config.refuse("it sets a time_step_limit");

  const { heads, groups, stateSize, taps } = sizes;
  const inner = heads * sizes.headSize;
  const channels = inner + 2 * groups * stateSize;
  return {
    keys: {
      "ssm.conv_kernel": taps,
      "ssm.inner_size": inner,
      "ssm.state_size": stateSize,
      "ssm.group_count": groups,
      // GGUF keeps the number of heads under this name.
      "ssm.time_step_rank": heads,
    },
    shapes: {
      attn_norm: [width],
      ssm_in: [inner + channels + heads, width],
      ssm_conv1d: [channels, taps],
      "ssm_conv1d.bias": [channels],
      "ssm_dt.bias": [heads],
      ssm_a: [heads, 1],
      ssm_d: [heads, 1],
      ssm_norm: [groups, inner / groups],
      ssm_out: [width, inner],
    },
  };
}
