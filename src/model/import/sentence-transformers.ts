// Reads the files that sentence-transformers keeps beside a checkpoint: how it pools, normalizes and cuts its inputs.
import { existsSync } from "node:fs";
import { join } from "node:path";
import Type from "typebox";
import { readJson, readOptionalJson } from "../checkpoint/json-file.js";
import { NotImportable } from "../checkpoint/refusal.js";
import { DEFAULT_PROMPT_KEY, NORMALIZES_KEY, SIGMOID_KEY } from "../gguf/embedding-rules.js";
import { LOWERCASES_KEY } from "../gguf/text-rules.js";
import type { Metadata } from "../gguf/writer.js";
import { Size } from "./family.js";

/** llama_pooling_type in llama.h. */
export const POOLING_TYPES = { mean: 1, cls: 2, lasttoken: 3, rank: 4 };

const MODULES_FILE = "modules.json";
const POOLING_FILE = "1_Pooling/config.json";
const TRANSFORMER_FILE = "sentence_bert_config.json";
const SETTINGS_FILE = "config_sentence_transformers.json";
export const SENTENCE_FILES = [MODULES_FILE, POOLING_FILE, TRANSFORMER_FILE, SETTINGS_FILE];

const Modules = Type.Array(Type.Object({ type: Type.String() }));
/** Older files have a switch for each mode, such as `pooling_mode_cls_token`. */
const Pooling = Type.Object({
  pooling_mode: Type.Optional(Type.Union([Type.String(), Type.Array(Type.String())])),
  include_prompt: Type.Optional(Type.Boolean()),
});
const Transformer = Type.Object({
  max_seq_length: Type.Optional(Size),
  do_lower_case: Type.Optional(Type.Boolean()),
});
const Settings = Type.Object({
  prompts: Type.Optional(Type.Record(Type.String(), Type.Unknown())),
  default_prompt_name: Type.Optional(Type.String()),
  activation_fn: Type.Optional(Type.String()),
});
/** Where cross-encoders named their activation before version 5. */
const OlderSettings = Type.Object({
  sbert_ce_default_activation_function: Type.Optional(Type.String()),
  sentence_transformers: Type.Optional(Type.Object({ activation_fn: Type.Optional(Type.String()) })),
});

export interface SentenceSettings {
  /** Undefined for a checkpoint that does not say that it embeds. */
  poolingType?: number;
  longestInput: number;
  metadata: Metadata;
}

function readPoolingType(path: string, hasPrompt: boolean): number {
  const config = readJson(path, Pooling);
  if (hasPrompt && config.include_prompt === false)
    throw new NotImportable(path, "it leaves its default prompt out of the pooling");
  const switchedOn = Object.entries(config)
    .filter(([name, value]) => name.startsWith("pooling_mode_") && (value as unknown) === true)
    .map(([name]) => name.replace(/^pooling_mode_|_tokens?$/g, ""));
  const mode = [config.pooling_mode ?? switchedOn].flat().join(" and ") || "mean";
  if (mode === "mean" || mode === "cls" || mode === "lasttoken") return POOLING_TYPES[mode];
  throw new NotImportable(path, `it pools by ${mode}, not by mean, cls or lasttoken`);
}

export function readSentenceSettings(folder: string): SentenceSettings {
  const modulesPath = join(folder, MODULES_FILE);
  const modules = existsSync(modulesPath) ? readJson(modulesPath, Modules) : [];
  const kinds = modules.map(({ type }) => String(type.split(".").at(-1)));
  const other = kinds.find((kind) => !["Transformer", "Pooling", "Normalize"].includes(kind));
  if (other)
    throw new NotImportable(modulesPath, `it has a sentence-transformers module of the kind ${other}`);

  const settings = readOptionalJson(join(folder, SETTINGS_FILE), Settings);
  const older = readJson(join(folder, "config.json"), OlderSettings);
  const activation =
    settings.activation_fn ??
    older.sentence_transformers?.activation_fn ??
    older.sbert_ce_default_activation_function;
  const { default_prompt_name: promptName } = settings;
  const prompt = promptName === undefined ? "" : settings.prompts?.[promptName];
  if (typeof prompt !== "string")
    throw new NotImportable(join(folder, SETTINGS_FILE), "its default_prompt_name is not one of its prompts");
  const transformer = readOptionalJson(join(folder, TRANSFORMER_FILE), Transformer);
  const pools = kinds.includes("Pooling");
  return {
    poolingType: pools ? readPoolingType(join(folder, POOLING_FILE), prompt !== "") : undefined,
    longestInput: transformer.max_seq_length ?? Number.POSITIVE_INFINITY,
    metadata: {
      [NORMALIZES_KEY]: pools ? kinds.includes("Normalize") : undefined,
      [DEFAULT_PROMPT_KEY]: (pools && prompt) || undefined,
      [LOWERCASES_KEY]: (pools && transformer.do_lower_case) || undefined,
      [SIGMOID_KEY]: activation === undefined ? undefined : activation.endsWith("Sigmoid"),
    },
  };
}
