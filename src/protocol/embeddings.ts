// The bodies and replies of /v1/embeddings, which is OpenAI's, and /v1/rerank, which is Cohere's as vLLM serves it.
import { type Static, Type } from "typebox";
import { ModelName, Prompts } from "./request-schema.js";
import { integer, maybe } from "./schema.js";

export const EMBEDDINGS_URL = "/v1/embeddings";
export const RERANK_URL = "/v1/rerank";

const MOST_DOCUMENTS = 2048;

const truncate_prompt_tokens = maybe(
  integer(-1),
  "Cuts the end off an input that has more tokens than this. -1 is the model's context.",
);

const TokenVocabulary = Type.Enum(["model", "cl100k_base"]);
export type TokenVocabulary = Static<typeof TokenVocabulary>;

export const EmbeddingsBody = Type.Object({
  model: ModelName,
  input: Prompts("Text, token ids, or a list of either."),
  token_vocabulary: maybe(
    TokenVocabulary,
    "Whose the token ids are: the model's own, or OpenAI's. Ids that could be either are refused without it.",
  ),
  encoding_format: maybe(Type.Enum(["float", "base64"])),
  dimensions: maybe(
    integer(1),
    "Keeps the first values of each vector, for a model that was trained for that.",
  ),
  truncate_prompt_tokens,
});
export type EmbeddingsBody = Static<typeof EmbeddingsBody>;

const Document = Type.Object({ text: Type.String() }, { additionalProperties: false });

const instruction = maybe(Type.String(), "What relevance means, for a reranker whose template takes that.");

export const RerankBody = Type.Object({
  model: ModelName,
  query: Type.String(),
  documents: Type.Array(Type.Union([Type.String(), Document]), { maxItems: MOST_DOCUMENTS }),
  instruction,
  chat_template_kwargs: maybe(
    Type.Object({ instruction }, { additionalProperties: false }),
    "Another place for `instruction`, as in vLLM. This one wins.",
  ),
  top_n: maybe(integer(0), "How many results to give. 0 is all, as is the default."),
  return_documents: maybe(Type.Boolean()),
  max_tokens_per_doc: maybe(
    integer(1),
    "Cuts each document to this length. One that is still too long for the model gets the score of its best passage.",
  ),
  truncate_prompt_tokens,
});
export type RerankBody = Static<typeof RerankBody>;

const common = {
  model: Type.String(),
  system_fingerprint: Type.String(),
  usage: Type.Object({ prompt_tokens: Type.Integer(), total_tokens: Type.Integer() }),
};

export const EmbeddingsReply = Type.Object({
  object: Type.Literal("list"),
  data: Type.Array(
    Type.Object({
      object: Type.Literal("embedding"),
      index: Type.Integer(),
      embedding: Type.Union([Type.Array(Type.Number()), Type.String()], {
        description: "In base64, it is little-endian 32-bit floats.",
      }),
    }),
  ),
  ...common,
});
export type EmbeddingsReply = Static<typeof EmbeddingsReply>;

/** For callers who do not ask for base64. */
export type FloatEmbeddingsReply = Omit<EmbeddingsReply, "data"> & {
  data: { object: "embedding"; index: number; embedding: number[] }[];
};

export const RerankReply = Type.Object({
  id: Type.String(),
  results: Type.Array(
    Type.Object({ index: Type.Integer(), relevance_score: Type.Number(), document: Type.Optional(Document) }),
    { description: "Best first." },
  ),
  ...common,
});
export type RerankReply = Static<typeof RerankReply>;
