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
/** A decoder that reranks: its prompt, with {query} and {document}. This key is llama.cpp's. */
export const RERANK_PROMPT_KEY = "tokenizer.chat_template.rerank";
/** For one that has no prompt: the `PairFrame`, in JSON. With neither key, the chat template makes the prompt. */
export const PAIR_FRAME_KEY = "plateau.rerank.pair_frame";
/** True if that chat template is rendered with `add_generation_prompt`. */
export const GENERATION_PROMPT_KEY = "plateau.rerank.generation_prompt";
/** transformers scores a sequence classifier at its last token that is not this one. */
export const PADDING_TOKEN_KEY = "plateau.rerank.padding_token";
/** True if the score head is in the last norm's weights. native/llama/internals/model_task.cpp reads it. */
export const HEAD_IN_NORM_KEY = "plateau.rerank.head_in_norm";

/** The control tokens around a query and a document. */
export interface PairFrame {
  opening: number[];
  between: number[];
  closing: number[];
}

export interface EmbeddingRules {
  normalizes: boolean;
  defaultPrompt: string;
  sigmoid: boolean;
  /** Infinite if vectors are whole. */
  dimensions: number;
  rerankPrompt?: string;
  pairFrame?: PairFrame;
  addsGenerationPrompt: boolean;
  paddingToken?: number;
}

export function embeddingRulesOf({ metadata }: GgufHeader): EmbeddingRules {
  const pairFrame = metadata.get(PAIR_FRAME_KEY);
  return {
    normalizes: metadata.get(NORMALIZES_KEY) !== false,
    defaultPrompt: String(metadata.get(DEFAULT_PROMPT_KEY) ?? ""),
    sigmoid: metadata.get(SIGMOID_KEY) !== false,
    dimensions: Number(metadata.get(DIMENSIONS_KEY) ?? Number.POSITIVE_INFINITY),
    rerankPrompt: metadata.get(RERANK_PROMPT_KEY)?.toString(),
    pairFrame: pairFrame ? JSON.parse(String(pairFrame)) : undefined,
    addsGenerationPrompt: metadata.get(GENERATION_PROMPT_KEY) === true,
    paddingToken: metadata.get(PADDING_TOKEN_KEY) as number | undefined,
  };
}
