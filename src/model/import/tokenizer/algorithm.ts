// What either kind of tokenizer file tells the import: tokenizer.json, or SentencePiece's tokenizer.model.
import Type, { type Static } from "typebox";
import type { Metadata } from "../../gguf/writer.js";

/** llama_token_type in llama.h. SentencePiece numbers its pieces' types alike. */
export const TOKEN_TYPES = { normal: 1, unknown: 2, control: 3, added: 4, unused: 5, byte: 6 };

export const AddedToken = Type.Object({ content: Type.String(), special: Type.Optional(Type.Boolean()) });

export interface Algorithm {
  /** The file that it was read from. */
  source: string;
  pieces: Iterable<{ id: number; text: unknown; type: number }>;
  added: (Static<typeof AddedToken> & { id: number })[];
  /** Whether an added token stays an ordinary piece. */
  isOrdinary?(text: string): boolean;
  /** The tokens that are put before and after every text. */
  opening?: string;
  closing?: string;
  /** The `tokenizer.ggml` keys that say how text becomes these tokens, without that prefix. */
  keys(tokens: string[]): Metadata;
  /** As src/model/gguf/text-rules.ts reads them. */
  textRules: Metadata;
}
