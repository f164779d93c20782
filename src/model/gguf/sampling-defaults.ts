// The sampling settings that a model's makers chose. Our import and llama.cpp's converter take them from generation_config.json.
import type { GgufHeader } from "./reader.js";

/** For a request that leaves the field out. */
export interface SamplingDefaults {
  temperature: number;
  top_k: number;
  top_p: number;
  min_p: number;
  repetition_penalty: number;
}

/** A 32-bit float has about seven digits. This gives back the 0.6 that was stored, and not 0.60000002. */
const asWritten = (value: number) => Number(value.toPrecision(7));

/** A setting that is absent, or that no sampler could use, leaves the model's distribution as it is. */
export function samplingDefaultsOf({ metadata }: GgufHeader): SamplingDefaults {
  function read(name: string, neutral: number, least: number, most: number): number {
    const value = asWritten(Number(metadata.get(`general.sampling.${name}`)));
    return value >= least && value <= most ? value : neutral;
  }
  return {
    temperature: read("temp", 1, 0, 100),
    top_k: Math.trunc(read("top_k", 0, 0, 2 ** 30)),
    top_p: read("top_p", 1, 0, 1),
    min_p: read("min_p", 0, 0, 1),
    repetition_penalty: read("penalty_repeat", 1, 0.01, 100),
  };
}
