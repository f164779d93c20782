// Imports a Hugging Face checkpoint folder as a GGUF file.
import { rm, stat } from "node:fs/promises";
import { join } from "node:path";
import Type from "typebox";
import { formatBytes } from "../../protocol/units.js";
import type { OnProgress } from "../../system/progress.js";
import { readJson } from "../checkpoint/json-file.js";
import { NotImportable } from "../checkpoint/refusal.js";
import { type TensorType, tensorBytes } from "../gguf/format.js";
import { checkQuant, type Quantize } from "../gguf/quant.js";
import { type Metadata, type TensorData, writeGguf } from "../gguf/writer.js";
import { BERT_TYPES, bertFamily } from "./bert.js";
import { DECODER_TYPES, decoderFamily, isDecoderType } from "./decoder.js";
import type { Family } from "./family.js";
import { readScheme } from "./quantized/scheme.js";
import { readSamplingDefaults } from "./sampling-defaults.js";
import { readSentenceSettings } from "./sentence-transformers/settings.js";
import { t5Family } from "./t5.js";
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
};

export interface ImportOptions {
  name: string;
  /** Without it the weights keep their type. */
  quant?: string;
  quantize: Quantize;
  onProgress?: OnProgress;
}

function readFamily(folder: string): Family {
  const path = join(folder, "config.json");
  const { model_type: type } = readJson(path, Type.Object({ model_type: Type.String() }));
  if (type === "t5") return t5Family(path);
  const sentence = readSentenceSettings(folder, BERT_TYPES.includes(type));
  const embedding = (family: Family) => ({
    ...family,
    metadata: { ...family.metadata, ...sentence.metadata },
  });
  if (isDecoderType(type)) return embedding(decoderFamily(type, path, sentence));
  if (BERT_TYPES.includes(type)) return embedding(bertFamily(type, path, sentence));
  throw new NotImportable(
    folder,
    `its architecture is ${JSON.stringify(type)}, not ${[...DECODER_TYPES, ...BERT_TYPES].join(", ")} or t5`,
  );
}

/** Needs only the configs, so a refusal can come before any weights are downloaded. */
export const readConfigs = (folder: string) => ({ scheme: readScheme(folder), family: readFamily(folder) });

/** All that the configs and the tokenizer decide. */
export function metadataOf(folder: string, family: Family, vocabularySize: number): Metadata {
  const keys = Object.entries(family.keys).map(([key, value]) => [`${family.architecture}.${key}`, value]);
  return {
    ...Object.fromEntries(keys),
    ...family.metadata,
    ...readSamplingDefaults(folder),
    ...readTokenizer(folder, vocabularySize),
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
  const { family, scheme } = readConfigs(folder);
  const { tensors, fates } = await readWeights(folder, family, scheme, quant);
  const { type, shape } = tensors.get("token_embd.weight") as TensorData;
  const metadata = {
    "general.architecture": family.architecture,
    "general.type": "model",
    "general.file_type": FILE_TYPES[scheme ? mainType(tensors.values()) : type],
    ...metadataOf(folder, family, shape[0] ?? 0),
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
