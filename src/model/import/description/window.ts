// Sliding-window attention: which layers have a window, and the GGUF keys that say so.
import Type from "typebox";
import { Size } from "../../checkpoint/config-numbers.js";
import type { Metadata } from "../../gguf/writer.js";
import type { ModelConfig } from "./config.js";
import { eachLayer } from "./family.js";

const Fields = Type.Partial(Type.Object({ sliding_window: Size, layer_types: Type.Array(Type.String()) }));

/** As `layer_types` says, or else by the family's older rule. */
export function slidingLayers(
  config: ModelConfig,
  layers: number,
  byRule: (layer: number) => boolean,
): boolean[] {
  const { layer_types: types } = config.read(Type.Pick(Fields, ["layer_types"]));
  if (!types) return eachLayer(layers, byRule);
  if (types.length !== layers) throw new Error(`${config.path}: layer_types must have ${layers} entries.`);
  const other = types.find((type) => type !== "sliding_attention" && type !== "full_attention");
  if (other) config.refuse(`its layer_types include ${other}`);
  return types.map((type) => type === "sliding_attention");
}

const windowTokens = (config: ModelConfig, slides: boolean[]) =>
  slides.includes(true) ? config.read(Fields).sliding_window : undefined;

/** For an architecture whose window llama.cpp applies. A token sees itself and the `sliding_window` - 1 before it. */
export function windowKeys(config: ModelConfig, slides: boolean[]): Metadata {
  const tokens = windowTokens(config, slides);
  if (tokens === undefined) return {};
  return { "attention.sliding_window": tokens, "attention.sliding_window_pattern": slides };
}

/** For any other architecture, with whole names. The engine applies these itself. */
export function ownWindowKeys(config: ModelConfig, slides: boolean[]): Metadata {
  const tokens = windowTokens(config, slides);
  if (tokens === undefined) return {};
  const layers = slides.flatMap((isSliding, layer) => (isSliding ? [layer] : []));
  return { "plateau.sliding_window": tokens, "plateau.sliding_window_layers": layers.join(",") };
}
