// Reads the config of the Transformer module, which turns text into tokens and runs the model.
// Its keys are the arguments of that module's constructor, so any that is not known to be harmless is refused.
import { existsSync } from "node:fs";
import { join } from "node:path";
import Type from "typebox";
import { isRecord } from "../../../protocol/request-check.js";
import { Positive, Size } from "../../checkpoint/config-numbers.js";
import { readOptionalJson } from "../../checkpoint/json-file.js";
import { NotImportable } from "../../checkpoint/refusal.js";

/** sentence-transformers takes the first that a checkpoint has. */
export const TRANSFORMER_FILES = [
  "sentence_bert_config.json",
  "sentence_roberta_config.json",
  "sentence_xlm-roberta_config.json",
] as const;

/** transformers writes 1e30 for a tokenizer with no limit. */
const Length = Type.Optional(Positive);
const TokenizerArguments = Type.Optional(Type.Object({ model_max_length: Length }));
const Config = Type.Object({
  max_seq_length: Type.Optional(Size),
  do_lower_case: Type.Optional(Type.Boolean()),
  tokenizer_args: TokenizerArguments,
  processor_kwargs: TokenizerArguments,
});
const TokenizerConfig = Type.Object({
  model_max_length: Length,
  max_len: Length,
  truncation_side: Type.Optional(Type.String()),
});

/** The settings that `Config` reads. */
const FOLLOWED = /^(max_seq_length|do_lower_case|(tokenizer_args|processor_kwargs)\.model_max_length)$/;
/** These say how transformers loads a model and pads a batch, or are for inputs other than text. */
const HARMLESS = [
  /^unpad_inputs$/,
  /^\w+_(args|kwargs)\.(trust_remote_code|(torch_)?dtype|attn_implementation|padding_side|use_cache)$/,
  /^(modality_config|processing_kwargs)\.(image|audio|video)\b/,
];

/** What a plain embedder or cross-encoder saves. Any other value would have the module do something else. */
const plainSettings = (pools: boolean): Record<string, unknown> => ({
  transformer_task: pools ? "feature-extraction" : "sequence-classification",
  module_output_name: pools ? "token_embeddings" : "scores",
  "modality_config.text.method": "forward",
  "modality_config.text.method_output_name": pools ? "last_hidden_state" : "logits",
});

/** Each value that is set, under a name such as `modality_config.text.method`. */
function flattened(config: object, prefix = ""): [name: string, value: unknown][] {
  return Object.entries(config).flatMap(([key, value]) => {
    if (isRecord(value)) return flattened(value, `${prefix}${key}.`);
    return value === null ? [] : [[prefix + key, value] as [string, unknown]];
  });
}

function readConfig(folder: string, pools: boolean) {
  const file = TRANSFORMER_FILES.find((name) => existsSync(join(folder, name))) ?? TRANSFORMER_FILES[0];
  const config = readOptionalJson(join(folder, file), Config);
  const plain = plainSettings(pools);
  for (const [name, value] of flattened(config)) {
    if (value === plain[name] || [FOLLOWED, ...HARMLESS].some((pattern) => pattern.test(name))) continue;
    const problem = name.startsWith("modality_config.message.")
      ? "its modality_config sends each input through the chat template"
      : `its ${file} sets ${name} to ${JSON.stringify(value)}`;
    throw new NotImportable(folder, problem);
  }
  return config;
}

/** `pools` is true for an embedder, and false for a cross-encoder. */
export function readTransformer(
  folder: string,
  pools: boolean,
): { longestInput: number; lowercases: boolean } {
  const config = readConfig(folder, pools);
  const tokenizer = readOptionalJson(join(folder, "tokenizer_config.json"), TokenizerConfig);
  if (tokenizer.truncation_side === "left")
    throw new NotImportable(
      folder,
      "its tokenizer's truncation_side is left, and Plateau cuts an input's end",
    );
  return {
    longestInput: Math.floor(
      (config.tokenizer_args ?? config.processor_kwargs)?.model_max_length ??
        config.max_seq_length ??
        tokenizer.model_max_length ??
        tokenizer.max_len ??
        Number.POSITIVE_INFINITY,
    ),
    lowercases: config.do_lower_case === true,
  };
}
