// Imports a Hugging Face checkpoint folder as a GGUF file.
import { rm } from "node:fs/promises";
import { join } from "node:path";
import Type from "typebox";
import type { OnProgress } from "../../system/progress.js";
import { checkQuant, type Quantize } from "../gguf/quant.js";
import { writeGguf } from "../gguf/writer.js";
import { decoderFamily, isDecoderType } from "./decoder.js";
import type { Family } from "./family.js";
import { readJson } from "./json-file.js";
import { Arrangement } from "./layout.js";
import { NotImportable } from "./refusal.js";
import { INDEX_FILE, readSafetensors, weightFiles } from "./safetensors.js";
import { t5Family } from "./t5.js";
import { type FloatTensor, widened } from "./tensors.js";
import { readTokenizer, TOKENIZER_FILES } from "./tokenizer.js";

/** Everything that the import reads, but the weights. */
export const DESCRIPTION_FILES = ["config.json", INDEX_FILE, ...TOKENIZER_FILES];

/** llama.cpp computes with these in F32 only, and they are small. */
const ALWAYS_F32 = /norm|bias|_rel_b|ffn_gate_inp/;
/** `general.file_type` for each type of matrix. */
const FILE_TYPES = { F32: 0, F16: 1, BF16: 32 };

const Kind = Type.Object({
  model_type: Type.String(),
  quantization_config: Type.Optional(Type.Object({ quant_method: Type.Optional(Type.String()) })),
});

export interface ImportOptions {
  name: string;
  /** Without it the weights keep their type. */
  quant?: string;
  quantize: Quantize;
  onProgress?: OnProgress;
}

/** Needs only config.json, so a refusal can come before any weights are downloaded. */
export function readFamily(folder: string): Family {
  const path = join(folder, "config.json");
  const { model_type: type, quantization_config: quantization } = readJson(path, Kind);
  if (quantization) {
    const method = quantization.quant_method ?? "an unnamed method";
    throw new NotImportable(
      folder,
      `it is already quantized, with ${method}; its unquantized original may import`,
    );
  }
  if (type === "t5") return t5Family(path);
  if (isDecoderType(type)) return decoderFamily(type, path);
  throw new NotImportable(
    folder,
    `its architecture is ${JSON.stringify(type)}, not llama, mistral, mixtral, qwen2, qwen3 or t5`,
  );
}

async function readWeights(folder: string, family: Family): Promise<Map<string, FloatTensor>> {
  const arrangement = new Arrangement(folder, family.architecture, family.headSize);
  for (const file of weightFiles(folder)) {
    for (const [name, tensor] of await readSafetensors(join(folder, file))) {
      if (name.endsWith("rotary_emb.inv_freq")) continue;
      const [, module = "", suffix = ""] = /^(.+)\.(weight|bias)$/.exec(name) ?? [];
      if (!arrangement.add(module, suffix, tensor)) {
        throw new NotImportable(folder, `its tensor ${name} has no place in a ${family.architecture} model`);
      }
    }
  }
  const tensors = arrangement.tensors();
  const missing = ["token_embd.weight", ...family.required].find((name) => !tensors.has(name));
  if (missing) throw new Error(`${folder} is incomplete: it has no weights for ${missing}.`);
  family.finish(tensors);
  return tensors;
}

/** May leave other files beside `path` when it fails. */
export async function importCheckpoint(folder: string, path: string, options: ImportOptions): Promise<void> {
  const { name, quant, onProgress } = options;
  checkQuant(quant);
  const family = readFamily(folder);
  const tensors = await readWeights(folder, family);
  for (const [key, tensor] of tensors) {
    if (quant === "F32" || ALWAYS_F32.test(key)) tensors.set(key, widened(tensor));
  }
  const { type, shape } = tensors.get("token_embd.weight") as FloatTensor;
  const { architecture } = family;
  const metadata = {
    "general.architecture": architecture,
    "general.type": "model",
    "general.file_type": FILE_TYPES[type],
    ...Object.fromEntries(
      Object.entries(family.keys).map(([key, value]) => [`${architecture}.${key}`, value]),
    ),
    ...readTokenizer(folder, shape[0] ?? 0),
  };

  const quantizes = quant !== undefined && quant !== type;
  const unquantized = quantizes ? `${path}.unquantized` : path;
  await writeGguf(unquantized, metadata, tensors, (done, total) =>
    onProgress?.({ task: `Importing ${name}`, bytes: { done, total } }),
  );
  if (!quantizes) return;
  onProgress?.({ task: `Quantizing ${name} to ${quant}` });
  await options.quantize(unquantized, path, quant);
  await rm(unquantized);
}
