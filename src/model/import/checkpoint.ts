// Imports a Hugging Face checkpoint folder as a GGUF file.
import { rm, stat } from "node:fs/promises";
import { formatBytes } from "../../protocol/units.js";
import type { OnProgress } from "../../system/progress.js";
import { type TensorType, tensorBytes } from "../gguf/format.js";
import { checkQuant, type Quantize } from "../gguf/quant.js";
import { type Metadata, type TensorData, writeGguf } from "../gguf/writer.js";
import { type Blueprint, readBlueprint } from "./blueprint.js";
import { readScheme } from "./quantized/scheme.js";
import { readSamplingDefaults } from "./sampling-defaults.js";
import { readTokenizer } from "./tokenizer/tokenizer.js";
import { readWeights } from "./weights.js";

/** `general.file_type` for each type of matrix. */
const FILE_TYPES: Partial<Record<TensorType, number>> = {
  F32: 0,
  F16: 1,
  Q4_0: 2,
  Q4_1: 3,
  Q8_0: 7,
  BF16: 32,
  MXFP4: 38,
};

export interface ImportOptions {
  name: string;
  /** Without it the weights keep their type. */
  quant?: string;
  quantize: Quantize;
  onProgress?: OnProgress;
}

/** Needs only the configs, so a refusal can come before any weights are downloaded. */
export const readConfigs = (folder: string, name: string) => ({
  scheme: readScheme(folder),
  blueprint: readBlueprint(folder, name),
});

/** All that the configs and the tokenizer decide. */
export function metadataOf(folder: string, blueprint: Blueprint, vocabularySize: number): Metadata {
  const keys = Object.entries(blueprint.keys).map(([key, value]) => [
    `${blueprint.architecture}.${key}`,
    value,
  ]);
  const tokenizer = readTokenizer(folder, vocabularySize);
  return {
    ...Object.fromEntries(keys),
    ...blueprint.metadata,
    ...readSamplingDefaults(folder),
    ...tokenizer,
    ...blueprint.keysFor?.(tokenizer),
  };
}

/** The type that holds the most bytes. */
function mainType(tensors: Iterable<TensorData>): TensorType {
  const bytes = new Map<TensorType, number>();
  for (const tensor of tensors) bytes.set(tensor.type, (bytes.get(tensor.type) ?? 0) + tensorBytes(tensor));
  return [...bytes].reduce((most, each) => (each[1] > most[1] ? each : most))[0];
}

/** May leave other files beside `path` when it fails. */
export async function importCheckpoint(folder: string, path: string, options: ImportOptions): Promise<void> {
  const { name, quant, onProgress } = options;
  checkQuant(quant);
  const { blueprint, scheme } = readConfigs(folder, name);
  const { tensors, fates } = await readWeights(folder, blueprint, scheme, quant);
  const { type, shape } = tensors.get("token_embd.weight") as TensorData;
  const metadata = {
    "general.architecture": blueprint.architecture,
    "general.type": "model",
    "general.file_type": FILE_TYPES[scheme ? mainType(tensors.values()) : type],
    ...metadataOf(folder, blueprint, shape[0] ?? 0),
  };

  // A quantized checkpoint's matrices have been expanded to F16, whatever its embeddings are.
  const quantizes = quant !== undefined && (quant !== type || (scheme !== undefined && quant === "BF16"));
  const unquantized = quantizes ? `${path}.unquantized` : path;
  await writeGguf(unquantized, metadata, tensors, (done, total) =>
    onProgress?.({ task: `Importing ${name}`, bytes: { done, total } }),
  );
  if (quantizes) {
    onProgress?.({ task: `Quantizing ${name} to ${quant}` });
    await options.quantize(unquantized, path, quant);
    await rm(unquantized);
  }
  const counts = [...fates].map(([fate, count]) => `${count} ${fate}`).join(", and ");
  const what = counts ? `. Of its matrices, ${counts}` : ` as ${quant ?? type}`;
  const size = formatBytes((await stat(path)).size);
  onProgress?.({ task: `Imported ${name}${scheme ? ` from ${scheme.name}` : ""}${what}. It takes ${size}.` });
}
