// What sentence-transformers does around a model, and a GGUF file has no key for. An import notes it in keys of our own.
import type { GgufHeader } from "./reader.js";

/** False if vectors keep their length. Files from elsewhere lack it, and get unit vectors, as OpenAI's are. */
export const NORMALIZES_KEY = "plateau.embedding.normalizes";
/** Text that goes before every input. */
export const DEFAULT_PROMPT_KEY = "plateau.embedding.default_prompt";
/** False if a reranker's score is its logit, with no sigmoid. */
export const SIGMOID_KEY = "plateau.embedding.sigmoid";
/** sentence-transformers' `truncate_dim`: how many of a vector's values are kept, after any normalizing. */
export const DIMENSIONS_KEY = "plateau.embedding.dimensions";

export interface EmbeddingRules {
  normalizes: boolean;
  defaultPrompt: string;
  sigmoid: boolean;
  /** Infinite if vectors are whole. */
  dimensions: number;
}

export function embeddingRulesOf({ metadata }: GgufHeader): EmbeddingRules {
  return {
    normalizes: metadata.get(NORMALIZES_KEY) !== false,
    defaultPrompt: String(metadata.get(DEFAULT_PROMPT_KEY) ?? ""),
    sigmoid: metadata.get(SIGMOID_KEY) !== false,
    dimensions: Number(metadata.get(DIMENSIONS_KEY) ?? Number.POSITIVE_INFINITY),
  };
}
