// How large the checks are, on real hardware and on a software device.
import type { PlanOptions } from "../plan/options.js";
import type { Recipe } from "./models/generate.js";

type Shape = Required<Pick<PlanOptions, "slots" | "context" | "kvTokens" | "stepTokens">>;

export interface Sizes {
  /** What a check's model has, unless the check says otherwise. */
  model: Partial<Recipe>;
  /** The engine of a comparison. It has more jobs than slots, so pages are used again. */
  comparison: Shape;
  /** An encoder reads its whole context in one step. */
  wholePrompts: Shape;
  /** With steps as wide as a GPU's default, which take other kernels for their products. */
  wideSteps: Shape;
  /** The engine of the other checks, unless the user's flags say otherwise. */
  pool: { slots: number; context: number; stepTokens?: number };
}

const SMALL_MODEL = { architecture: "qwen3", width: 256, heads: 2 } as const;

/** Q8_0, and heads and states of 128, take the kernels that real models take. */
export const FULL_SIZES: Sizes = {
  model: { ...SMALL_MODEL, type: "Q8_0", headSize: 128, stateSize: 128 },
  comparison: { slots: 4, context: 320, kvTokens: 1280, stepTokens: 128 },
  wholePrompts: { slots: 4, context: 320, kvTokens: 1280, stepTokens: 320 },
  wideSteps: { slots: 4, context: 1152, kvTokens: 2304, stepTokens: 1024 },
  pool: { slots: 16, context: 256 },
};

/** Mesa's llvmpipe takes minutes to compile the shaders for Q8_0, for large heads, or for wide steps. */
export const SOFTWARE_SIZES: Sizes = {
  model: { ...SMALL_MODEL, type: "F32", headSize: 32 },
  comparison: { slots: 4, context: 160, kvTokens: 512, stepTokens: 32 },
  wholePrompts: { slots: 4, context: 32, kvTokens: 512, stepTokens: 32 },
  wideSteps: { slots: 4, context: 160, kvTokens: 512, stepTokens: 64 },
  pool: { slots: 4, context: 128, stepTokens: 32 },
};
