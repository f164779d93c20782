// Reads what sentence-transformers does around a model. A setting that would change a vector or a score is followed,
// or refused by name.
import { join } from "node:path";
import Type, { type Static } from "typebox";
import { Size } from "../../checkpoint/config-numbers.js";
import { readJson, readOptionalJson } from "../../checkpoint/json-file.js";
import { NotImportable } from "../../checkpoint/refusal.js";
import {
  DEFAULT_PROMPT_KEY,
  DIMENSIONS_KEY,
  NORMALIZES_KEY,
  SIGMOID_KEY,
} from "../../gguf/embedding-rules.js";
import { LOWERCASES_KEY } from "../../gguf/text-rules.js";
import type { Metadata } from "../../gguf/writer.js";
import { MODULE_FILES, POOLING_TYPES, readLogitScore, readPooling } from "./modules.js";
import { isQwenReranker, QWEN_HEAD, type RerankerConfig, type ScoreHead } from "./reranker.js";
import { readTransformer, TRANSFORMER_FILES } from "./transformer.js";

const SETTINGS_FILE = "config_sentence_transformers.json";
export const SENTENCE_FILES = [...MODULE_FILES, ...TRANSFORMER_FILES, SETTINGS_FILE];

const Settings = Type.Partial(
  Type.Object({
    model_type: Type.String(),
    prompts: Type.Record(Type.String(), Type.Unknown()),
    default_prompt_name: Type.String(),
    truncate_dim: Size,
    activation_fn: Type.String(),
  }),
);
type Settings = Static<typeof Settings>;

/** Of config.json. Cross-encoders named their activation there before version 5. */
const ModelConfig = Type.Partial(
  Type.Object({
    model_type: Type.String(),
    architectures: Type.Array(Type.String()),
    id2label: Type.Record(Type.String(), Type.Unknown()),
    pad_token_id: Type.Integer(),
    auto_map: Type.Object({ AutoModel: Type.Optional(Type.Unknown()) }),
    sbert_ce_default_activation_function: Type.String(),
    sentence_transformers: Type.Object({ activation_fn: Type.Optional(Type.String()) }),
  }),
);
type ModelConfig = Static<typeof ModelConfig>;

export interface SentenceSettings {
  /** Undefined for a model that generates. */
  poolingType?: number;
  longestInput: number;
  /** For a decoder that reranks. */
  reranker?: RerankerConfig;
  metadata: Metadata;
}

export const GENERATOR: SentenceSettings = { longestInput: Number.POSITIVE_INFINITY, metadata: {} };

function defaultPromptOf(folder: string, { prompts = {}, default_prompt_name: name }: Settings): string {
  const prompt = name === undefined || prompts[name] === null ? "" : prompts[name];
  if (typeof prompt === "string") return prompt;
  throw new NotImportable(folder, "its default_prompt_name is not one of its prompts");
}

/** Undefined for a cross-encoder that names no activation. */
function hasSigmoid(folder: string, settings: Settings, config: ModelConfig): boolean | undefined {
  const activation =
    settings.activation_fn ??
    config.sentence_transformers?.activation_fn ??
    config.sbert_ce_default_activation_function;
  if (activation === undefined) return undefined;
  if (/^torch\..*\.(Sigmoid|Identity)$/.test(activation)) return activation.endsWith("Sigmoid");
  throw new NotImportable(folder, `its activation_fn is ${activation}, not torch's Sigmoid or Identity`);
}

/** Undefined for a model that gives no score. */
function scoreHeadOf(folder: string, name: string, config: ModelConfig): ScoreHead | undefined {
  const tokens = readLogitScore(folder);
  if (tokens) return tokens;
  if (!config.architectures?.some((each) => each.endsWith("ForSequenceClassification")))
    return isQwenReranker(name) ? QWEN_HEAD : undefined;
  const labels = Object.keys(config.id2label ?? { 0: "", 1: "" }).length;
  if (labels === 1) return "score";
  throw new NotImportable(folder, `it is a classifier of ${labels} labels, and a reranker has one score`);
}

const taskOf = (head?: ScoreHead) => {
  if (head === undefined) return "feature-extraction";
  return head === "score" ? "sequence-classification" : "text-generation";
};

/** An encoder always embeds or reranks. A decoder generates, unless it has a Pooling module or a score head. */
export function readSentenceSettings(folder: string, isEncoder: boolean, name: string): SentenceSettings {
  const settings = readOptionalJson(join(folder, SETTINGS_FILE), Settings);
  const config = readJson(join(folder, "config.json"), ModelConfig);
  const prompt = defaultPromptOf(folder, settings);
  const pooling = readPooling(folder, prompt !== "");
  const head = pooling ? undefined : scoreHeadOf(folder, name, config);
  if (!pooling && !head && !isEncoder) return GENERATOR;

  const { model_type: kind = "SentenceTransformer" } = settings;
  if (kind !== "SentenceTransformer" && kind !== "CrossEncoder")
    throw new NotImportable(folder, `its sentence-transformers model_type is ${kind}`);
  // Embedders bring code of their own to change a known architecture. InternLM3's is the architecture itself.
  if (config.auto_map?.AutoModel && config.model_type !== "internlm3")
    throw new NotImportable(folder, `its auto_map runs code of its own, ${config.auto_map.AutoModel}`);
  if (isEncoder && typeof head === "object")
    throw new NotImportable(folder, "it is an encoder that scores by logits");

  const use = { task: taskOf(head), mayChat: head !== undefined && !isEncoder } as const;
  const { longestInput, lowercases, ...chat } = readTransformer(folder, use);
  return {
    // A bare encoder gets mean pooling from sentence-transformers too.
    poolingType: pooling?.type ?? (head ? POOLING_TYPES.rank : POOLING_TYPES.mean),
    longestInput,
    reranker: head && !isEncoder ? { name, head, padTokenId: config.pad_token_id, ...chat } : undefined,
    metadata: {
      [NORMALIZES_KEY]: pooling?.normalizes,
      [DEFAULT_PROMPT_KEY]: prompt || undefined,
      [LOWERCASES_KEY]: lowercases || undefined,
      [SIGMOID_KEY]: hasSigmoid(folder, settings, config),
      [DIMENSIONS_KEY]: settings.truncate_dim,
    },
  };
}
