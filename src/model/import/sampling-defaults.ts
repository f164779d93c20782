// The sampling settings of a checkpoint's generation_config.json, under the keys that llama.cpp's converter gives them.
import { join } from "node:path";
import Type from "typebox";
import { readOptionalJson } from "../checkpoint/json-file.js";
import type { Metadata } from "../gguf/writer.js";

/** `do_sample` is not read, as in vLLM: it is false wherever a maker left it out, and would make most models greedy. */
const GenerationConfig = Type.Partial(
  Type.Object({
    temperature: Type.Number(),
    top_p: Type.Number(),
    top_k: Type.Integer({ minimum: -1, maximum: 2 ** 31 - 1 }),
    min_p: Type.Number(),
    repetition_penalty: Type.Number(),
  }),
);

export function readSamplingDefaults(folder: string): Metadata {
  const config = readOptionalJson(join(folder, "generation_config.json"), GenerationConfig);
  const float = (value?: number) => (value === undefined ? undefined : { f32: value });
  return {
    "general.sampling.temp": float(config.temperature),
    "general.sampling.top_p": float(config.top_p),
    "general.sampling.top_k": config.top_k === undefined ? undefined : { i32: config.top_k },
    "general.sampling.min_p": float(config.min_p),
    "general.sampling.penalty_repeat": float(config.repetition_penalty),
  };
}
