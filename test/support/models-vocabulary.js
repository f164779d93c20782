// The vocabularies of generated models: the product's own, and real ones from llama.cpp's source.
import { join } from "node:path";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { chatMl, tinyVocabulary } from "../../dist/check/models/vocabulary.js";
import { readGguf } from "../../dist/model/gguf/reader.js";

export async function realVocabulary(name) {
  const { metadata } = readGguf(join(await llamaSource(), "models", `ggml-vocab-${name}.gguf`), {
    arrays: true,
  });
  const get = (key) => metadata.get(`tokenizer.ggml.${key}`);
  return { tokens: get("tokens"), types: get("token_type"), merges: get("merges"), scores: get("scores") };
}

/** GGUF metadata for each vocabulary that a recipe can name. */
export const VOCABULARIES = {
  tiny: tinyVocabulary,
  /** The tiny one, whose last two tokens are <think> and </think>. */
  thinking() {
    const vocabulary = tinyVocabulary();
    vocabulary["tokenizer.ggml.tokens"].splice(-2, 2, "<think>", "</think>");
    return vocabulary;
  },
  /** Filler makes it up to `size`, if that is more than its own 151,936. */
  async qwen2(size) {
    const { tokens, types, merges } = await realVocabulary("qwen2");
    const filler = Array.from({ length: Math.max(0, size - tokens.length) }, (_, index) => `[${index}]`);
    return chatMl({ tokens: [...tokens, ...filler], types: [...types, ...filler.map(() => 1)], merges });
  },
  /** Llama 2's SentencePiece vocabulary, which adds a BOS and a leading space. It has no ChatML tokens. */
  async "llama-spm"() {
    const { tokens, types, scores } = await realVocabulary("llama-spm");
    return {
      "tokenizer.ggml.model": "llama",
      "tokenizer.ggml.tokens": tokens,
      "tokenizer.ggml.token_type": Int32Array.from(types),
      "tokenizer.ggml.scores": Float32Array.from(scores),
    };
  },
};
