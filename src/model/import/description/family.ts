// What the import needs to know about one family of models. Each file of ../families/ gives one.
import type { Metadata, TensorData } from "../../gguf/writer.js";
import type { ModelConfig } from "./config.js";
import type { Layout } from "./layout.js";

export interface Family {
  /** As llama.cpp names it. */
  architecture: string;
  /** Each `model_type` of config.json, with the defaults that transformers gives its fields. */
  modelTypes: Record<string, object>;
  /** Where families share a `model_type`, the first that accepts a config takes it. By default a family accepts all. */
  accepts?(config: ModelConfig): boolean;
  /** Absent for a decoder. */
  kind?: "encoder" | "encoder-decoder";
  /** The name that the layout knows a stored module by. Undefined for a module that nothing uses. */
  moduleName?(stored: string): string | undefined;
  /**
   * Where each tensor goes. An adapter follows it too and has no config.json, so it depends only on the GGUF keys:
   * `figure("attention.key_length")` gives a whole number among them, or NaN.
   */
  layout(figure: (key: string) => number): Layout;
  /** Refuses whatever llama.cpp would compute differently from transformers. */
  describe(config: ModelConfig): Description;
}

/** Shapes by GGUF name, less any ".weight". They are outermost first, as in PyTorch. Null allows any shape. */
export type Shapes = Record<string, number[] | null>;

/** One checkpoint, as its config describes it. */
export interface Description {
  /** The GGUF keys, without the architecture's prefix. */
  keys: Metadata & { context_length: number };
  /** Other keys, with their whole names. */
  metadata?: Metadata;
  /** The tensors that a whole checkpoint has, beside the embeddings. */
  required: Shapes;
  /** Whether the config says that the output matrix is the embeddings. */
  tiesHead?: boolean;
  /** Adds, changes or drops tensors, once all are under their GGUF names. */
  finish?(tensors: Map<string, TensorData>): void;
}

export const eachLayer = <Value>(layers: number, valueAt: (layer: number) => Value): Value[] =>
  Array.from({ length: layers }, (_, layer) => valueAt(layer));

export function layerShapes(prefix: string, layers: number, shapesAt: (layer: number) => Shapes): Shapes {
  const entries = eachLayer(layers, (layer) =>
    Object.entries(shapesAt(layer)).map(([name, shape]) => [`${prefix}.${layer}.${name}`, shape]),
  );
  return Object.fromEntries(entries.flat());
}

export const anyShapes = (...names: string[]): Shapes =>
  Object.fromEntries(names.map((name) => [name, null]));
