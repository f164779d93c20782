// Tells whose token ids an embeddings request has. LangChain sends OpenAI's to any server, and other clients send the
// model's own. Most lists would be valid as either, and nothing else in the two requests differs, so none is guessed.
import type { TokenId } from "../addon/wire.js";
import type { Vocabulary } from "../engine/vocabulary.js";
import type { TokenVocabulary } from "../protocol/embeddings.js";
import { badRequest } from "../protocol/errors.js";
import { OPENAI_TOKENS } from "./openai-tokens.js";

/** BERT's vocabulary keeps about a thousand such places free. No text gives them. */
const PLACEHOLDER = /^ ?\[unused\d+\]$/;

interface Signs {
  /** The request's `token_vocabulary`, or what its model's name implies. */
  declared: TokenVocabulary | null | undefined;
  /** Every list starts and ends with the model's control tokens. */
  framed: boolean;
}

/** Throws a 400 unless the signs point to exactly one vocabulary. */
export function vocabularyOf(
  lists: TokenId[][],
  own: Vocabulary,
  { declared, framed }: Signs,
): TokenVocabulary {
  if (declared === "model") return declared;
  const ids = [...new Set(lists.flat())];
  const looksOwn = framed || ids.some((id) => id >= OPENAI_TOKENS);
  const looksOpenAi =
    declared === "cl100k_base" || ids.some((id) => id >= own.size || PLACEHOLDER.test(own.name(id)));
  if (looksOwn !== looksOpenAi) return looksOwn ? "model" : "cl100k_base";
  const problem = looksOwn
    ? "input has token ids that fit neither the model's vocabulary nor OpenAI's cl100k_base, or signs of both."
    : "input has token ids that could be the model's own, or OpenAI's cl100k_base.";
  const fix =
    'Send text, or set token_vocabulary to "model" or "cl100k_base". ' +
    "LangChain's OpenAIEmbeddings sends text with check_embedding_ctx_length=False.";
  throw badRequest("invalid_token", `${problem} ${fix}`, "input");
}
