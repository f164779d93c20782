// A decoder that reranks: where its score comes from, and how a query and a document become its prompt.
import { join } from "node:path";
import Type from "typebox";
import { readJson } from "../../checkpoint/json-file.js";
import { NotImportable } from "../../checkpoint/refusal.js";
import {
  GENERATION_PROMPT_KEY,
  HEAD_IN_NORM_KEY,
  PADDING_TOKEN_KEY,
  PAIR_FRAME_KEY,
  type PairFrame,
  RERANK_PROMPT_KEY,
} from "../../gguf/embedding-rules.js";
import type { Metadata } from "../../gguf/writer.js";

/** A classifier's `score` layer, or the logit of one token less that of another. A token is its id or its text. */
export type ScoreHead = "score" | { yes: number | string; no?: number | string };

/** Without sentence-transformers' files, only its name tells a Qwen3-Reranker from the Qwen3 that it was made from. */
export const isQwenReranker = (name: string) => /qwen3-reranker/i.test(name);
export const QWEN_HEAD: ScoreHead = { yes: "yes", no: "no" };

/** The question that Qwen trained it on, which such a checkpoint does not hold. llama.cpp's converter adds it too. */
const QWEN_PROMPT = [
  "<|im_start|>system",
  'Judge whether the Document meets the requirements based on the Query and the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>',
  "<|im_start|>user",
  "<Instruct>: Given a web search query, retrieve relevant passages that answer the query",
  "<Query>: {query}",
  "<Document>: {document}<|im_end|>",
  "<|im_start|>assistant",
  "<think>\n\n</think>\n\n",
].join("\n");

const Id = Type.Object({ id: Type.String() });
const Processor = Type.Partial(
  Type.Object({
    pair: Type.Array(Type.Partial(Type.Object({ SpecialToken: Id, Sequence: Id }))),
    special_tokens: Type.Record(Type.String(), Type.Object({ ids: Type.Array(Type.Integer()) })),
  }),
);
const TokenizerFile = Type.Object({
  post_processor: Type.Optional(
    Type.Object({ ...Processor.properties, processors: Type.Optional(Type.Array(Processor)) }),
  ),
});

/** The control tokens that the checkpoint's tokenizer puts around two texts. */
function readPairFrame(path: string): PairFrame {
  const { post_processor: processor } = readJson(path, TokenizerFile);
  const { pair, special_tokens: tokens = {} } =
    [processor, ...(processor?.processors ?? [])].find((each) => each?.pair) ?? {};
  const runs: number[][] = [[]];
  for (const { SpecialToken: special } of pair ?? [{}, {}]) {
    if (special) runs.at(-1)?.push(...(tokens[special.id]?.ids ?? []));
    else runs.push([]);
  }
  const [opening, between, closing] = runs;
  if (opening && between && closing) return { opening, between, closing };
  throw new NotImportable(path, "its post_processor has no form for a pair of texts");
}

export interface RerankerConfig {
  name: string;
  head: ScoreHead;
  padTokenId?: number;
  /** What sentence_bert_config.json says, if it says anything. */
  usesChatTemplate?: boolean;
  addsGenerationPrompt: boolean;
}

/** `chatTemplate` is the checkpoint's. Most are left over from the model that a reranker was trained from. */
export function rerankerKeys(folder: string, config: RerankerConfig, chatTemplate = ""): Metadata {
  const hasRoles = ["query", "document"].every((role) => new RegExp(`["']${role}["']`).test(chatTemplate));
  function promptKeys(): Metadata {
    if (config.usesChatTemplate ?? hasRoles) return { [GENERATION_PROMPT_KEY]: config.addsGenerationPrompt };
    if (isQwenReranker(config.name)) return { [RERANK_PROMPT_KEY]: QWEN_PROMPT };
    return { [PAIR_FRAME_KEY]: JSON.stringify(readPairFrame(join(folder, "tokenizer.json"))) };
  }
  return {
    [HEAD_IN_NORM_KEY]: true,
    [PADDING_TOKEN_KEY]: config.head === "score" ? config.padTokenId : undefined,
    ...promptKeys(),
  };
}
