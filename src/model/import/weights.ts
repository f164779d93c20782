// Reads a checkpoint's weights, and gives each its GGUF name and type. No tensor's data is kept.

import { type Module, readModules } from "../checkpoint/module.js";
import { NotImportable } from "../checkpoint/refusal.js";
import { floatTensor, readFloats } from "../checkpoint/safetensors.js";
import { BLOCK_VALUES } from "../gguf/blocks.js";
import type { RowTensor, TensorData } from "../gguf/writer.js";
import type { Family } from "./family.js";
import { Arrangement } from "./layout.js";
import { BLOCK_TYPES, type BlockType, type Matrix, tensorOf } from "./quantized/matrix.js";
import type { Scheme } from "./quantized/scheme.js";
import { areEqual, rounded, widened } from "./tensors.js";

/** llama.cpp computes with these in F32 only, and they are small. */
const ALWAYS_F32 = /norm|bias|_rel_b|ffn_gate_inp|position_embd|token_types/;

export interface Weights {
  tensors: Map<string, TensorData>;
  /** For a quantized checkpoint: how many matrices met each fate. */
  fates: Map<string, number>;
}

const withoutExpert = (name: string) => name.replace(/\.experts\.\d+/, "");

/** A layer's experts become one tensor, so each gets the largest type that any of them needs. */
function blockTypes(matrices: Map<Module, Matrix>): (module: Module) => BlockType {
  const ranks = new Map<string, number>();
  for (const [{ name }, { exactType = "Q8_0" }] of matrices) {
    const key = withoutExpert(name);
    ranks.set(key, Math.max(ranks.get(key) ?? 0, BLOCK_TYPES.indexOf(exactType)));
  }
  return ({ name }) => BLOCK_TYPES[ranks.get(withoutExpert(name)) ?? 0] as BlockType;
}

/** AutoGPTQ gives every matrix a bias, also where the architecture has no place for one. */
async function dropZeroBias({ untaken }: Module): Promise<void> {
  const bias = untaken.get("bias");
  if (bias && (await readFloats(bias)).every((value) => value === 0)) untaken.delete("bias");
}

/** Where a config ties the head to the embeddings, transformers takes either for both, unless it finds two that differ. */
async function tieHead(tensors: Map<string, TensorData>): Promise<void> {
  const head = tensors.get("output.weight");
  if (!head) return;
  const embeddings = tensors.get("token_embd.weight");
  if (embeddings && !(await areEqual(embeddings, head))) return;
  tensors.set("token_embd.weight", embeddings ?? head).delete("output.weight");
}

/** `quant` is the type that the user asked for. Quantized matrices are then expanded, for llama.cpp to quantize again. */
export async function readWeights(
  folder: string,
  family: Family,
  scheme: Scheme | undefined,
  quant: string | undefined,
): Promise<Weights> {
  const modules = await readModules(folder);
  const matrices = new Map<Module, Matrix>();
  for (const module of modules) {
    const matrix = await scheme?.matrixOf(module);
    if (matrix) matrices.set(module, matrix);
  }
  const blockTypeOf = blockTypes(matrices);
  const arrangement = new Arrangement(folder, family.architecture, family.headSize);
  const fates = new Map<string, number>();

  function stored(module: Module, part: string, ggufName: string): RowTensor {
    const matrix = part === "weight" ? matrices.get(module) : undefined;
    const tensor = matrix ? tensorOf(matrix, "F32") : floatTensor(module.take(part));
    const expected = part === "weight" ? family.shapeOf?.(ggufName) : undefined;
    if (expected && String(expected) !== String(tensor.shape)) {
      const [found, wanted] = [tensor.shape, expected].map((shape) => `[${shape.join(", ")}]`);
      throw new Error(
        `${folder} is inconsistent: ${module.name} has weights of ${found}, and config.json says ${wanted}.`,
      );
    }
    if (quant === "F32" || ALWAYS_F32.test(`${ggufName}.${part}`))
      return widened(tensor, family.factors?.[ggufName]);
    if (matrices.size === 0 || quant || (tensor.shape[1] ?? 1) % BLOCK_VALUES !== 0)
      return matrix ? tensorOf(matrix, "F16") : tensor;
    // What the maker left unquantized goes to Q8_0, so that all products run on one family of kernels.
    const result = matrix ? tensorOf(matrix, blockTypeOf(module)) : rounded(tensor, module.label);
    const fate = `${matrix?.exactType ? "keep their codes in" : "are rounded to"} ${result.type}`;
    fates.set(fate, 1 + (fates.get(fate) ?? 0));
    return result;
  }

  for (const module of modules) {
    const name = family.moduleName ? family.moduleName(module.name) : module.name;
    if (name === undefined) continue;
    const isQuantized = matrices.has(module);
    if (isQuantized) await dropZeroBias(module);
    for (const part of [...(isQuantized ? ["weight"] : []), ...module.untaken.keys()]) {
      const ggufName = part === "weight" || part === "bias" ? arrangement.nameOf(name) : undefined;
      if (!ggufName) {
        throw new NotImportable(
          folder,
          `its tensor ${module.name}.${part} has no place in a ${family.architecture} model`,
        );
      }
      arrangement.add(name, part, stored(module, part, ggufName));
    }
  }
  const tensors = arrangement.tensors();
  if (family.tiesHead) await tieHead(tensors);
  const missing = ["token_embd.weight", ...family.required].find((name) => !tensors.has(name));
  if (missing) throw new Error(`${folder} is incomplete: it has no weights for ${missing}.`);
  family.finish(tensors);
  return { tensors, fates };
}
