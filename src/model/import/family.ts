// What the import needs to know about one family of models, once its config.json has been read.
import type { Metadata, TensorData } from "../gguf/writer.js";
import type { Architecture } from "./layout.js";

export interface Family {
  architecture: Architecture;
  headSize: number;
  /** Without the architecture's prefix. */
  keys: Metadata;
  /** With their whole names. */
  metadata?: Metadata;
  /** The name that the layout knows a stored module by. Undefined for one that nothing uses. */
  moduleName?(stored: string): string | undefined;
  /** Tensors that a whole checkpoint has, by their GGUF names. */
  required: string[];
  /** Whether the config says that the output matrix is the embeddings. */
  tiesHead?: boolean;
  /** What some norms are multiplied by, by the GGUF names of their modules. */
  factors?: Record<string, number>;
  /** The shape that the config gives a module's weights, or one expert's, if it does. */
  shapeOf?(ggufName: string): number[] | undefined;
  /** Adds or drops tensors, once all are under their GGUF names. */
  finish(tensors: Map<string, TensorData>): void;
}

export function layerWeights(prefix: string, layers: number, names: string[]): string[] {
  return Array.from({ length: layers }, (_, layer) =>
    names.map((name) => `${prefix}.${layer}.${name}.weight`),
  ).flat();
}
