// A checkpoint's tensors, quantized or not, each in the forms that it can be written in.
import type { Module } from "../checkpoint/module.js";
import { floatTensor, readFloats } from "../checkpoint/safetensors.js";
import type { FloatType } from "../gguf/floats.js";
import type { RowTensor } from "../gguf/writer.js";
import { widened } from "./description/tensors.js";
import { BLOCK_TYPES, type BlockType, type Matrix, tensorOf } from "./quantized/matrix.js";
import { mxfp4Tensor } from "./quantized/mxfp4.js";
import type { Scheme } from "./quantized/scheme.js";

export interface Forms {
  /** As it is stored or, if it is quantized, expanded to 16 bits. */
  floats: RowTensor<FloatType>;
  wide: RowTensor<"F32">;
  /** Of a quantized tensor only. */
  blocks?: RowTensor;
  keepsCodes?: boolean;
}

export interface Source {
  module: Module;
  part: string;
  /** Refuses a tensor of a type that the import cannot read. */
  forms(): Forms;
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

const floatForms = (floats: RowTensor<FloatType>): Forms => ({ floats, wide: widened(floats) });

const matrixForms = (matrix: Matrix, type: BlockType): Forms => ({
  floats: tensorOf(matrix, "F16"),
  wide: tensorOf(matrix, "F32"),
  blocks: tensorOf(matrix, type),
  keepsCodes: matrix.exactType !== undefined,
});

export async function readSources(
  modules: Module[],
  scheme?: Scheme,
): Promise<{ sources: Source[]; isQuantized: boolean }> {
  const matrices = new Map<Module, Matrix>();
  for (const module of modules) {
    const matrix = await scheme?.matrixOf(module);
    if (!matrix) continue;
    matrices.set(module, matrix);
    await dropZeroBias(module);
  }
  const blockTypeOf = blockTypes(matrices);
  const sources: Source[] = [];
  let isQuantized = matrices.size > 0;
  for (const module of modules) {
    const add = (part: string, forms: () => Forms) => sources.push({ module, part, forms });
    const matrix = matrices.get(module);
    if (matrix) add("weight", () => matrixForms(matrix, blockTypeOf(module)));
    for (const part of [...module.untaken.keys()].filter((name) => name.endsWith("_blocks"))) {
      const { blocks, floats } = mxfp4Tensor(module, part);
      add(part, () => ({ ...floatForms(floats), blocks, keepsCodes: true }));
      isQuantized = true;
    }
    for (const part of module.untaken.keys()) add(part, () => floatForms(floatTensor(module.take(part))));
  }
  return { sources, isQuantized };
}
