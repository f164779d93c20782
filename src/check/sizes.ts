// How large the checks are, on real hardware and on a software device.
import type { Recipe } from "./models/generate.js";

export interface Sizes {
  /** The weights of the checks that do not ask for F32. */
  type: Recipe["type"];
  /** The engine of a comparison. It has more jobs than slots, so pages are used again. */
  comparison: { slots: number; context: number; kvTokens: number; stepTokens: number };
  /** An encoder reads its whole context in one step. */
  encoderContext: number;
  /** The engine of the other checks, unless the user's flags say otherwise. */
  pool: { slots: number; context: number; stepTokens?: number };
}

export const FULL_SIZES: Sizes = {
  type: "Q8_0",
  comparison: { slots: 4, context: 320, kvTokens: 1280, stepTokens: 128 },
  encoderContext: 320,
  pool: { slots: 16, context: 256 },
};

/** Mesa's llvmpipe takes minutes to compile the shaders for Q8_0, for steps over 32 tokens, or for 1,024 cells. */
export const SOFTWARE_SIZES: Sizes = {
  type: "F32",
  comparison: { slots: 4, context: 160, kvTokens: 512, stepTokens: 32 },
  encoderContext: 32,
  pool: { slots: 4, context: 128, stepTokens: 32 },
};
