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
  modality_config: Type.Optional(Type.Object({ message: Type.Optional(Type.Object({})) })),
  processing_kwargs: Type.Optional(
    Type.Object({
      chat_template: Type.Optional(Type.Object({ add_generation_prompt: Type.Optional(Type.Boolean()) })),
    }),
  ),
});
const TokenizerConfig = Type.Object({
  model_max_length: Length,
  max_len: Length,
  truncation_side: Type.Optional(Type.String()),
});

/** The settings that `Config` reads. */
const FOLLOWED = /^(max_seq_length|do_lower_case|(tokenizer_args|processor_kwargs)\.model_max_length)$/;
/** What it also reads for a decoder that reranks. */
const FOLLOWED_IN_CHATS = /^processing_kwargs\.chat_template\.add_generation_prompt$/;
/** These say how transformers loads a model and pads a batch, or are for inputs other than text. */
const HARMLESS = [
  /^unpad_inputs$/,
  /^\w+_(args|kwargs)\.(trust_remote_code|(torch_)?dtype|attn_implementation|padding_side|use_cache)$/,
  /^(modality_config|processing_kwargs)\.(image|audio|video)\b/,
];

/** For each `transformer_task`, what transformers calls the model's output, and what the module then does. */
const OUTPUTS = {
  "feature-extraction": { model: "last_hidden_state", module: "token_embeddings" },
  "sequence-classification": { model: "logits", module: "scores" },
  "text-generation": { model: "logits", module: "causal_logits" },
};

export interface TransformerUse {
  task: keyof typeof OUTPUTS;
  /** Whether its inputs may go through the chat template. */
  mayChat: boolean;
}

/** What a plain embedder or cross-encoder saves. Any other value would have the module do something else. */
function plainSettings({ task, mayChat }: TransformerUse): Record<string, unknown> {
  const forward = { method: "forward", method_output_name: OUTPUTS[task].model };
  const modality_config = { text: forward, message: mayChat ? { ...forward, format: "flat" } : null };
  return Object.fromEntries(
    flattened({ transformer_task: task, module_output_name: OUTPUTS[task].module, modality_config }),
  );
}

/** Each value that is set, under a name such as `modality_config.text.method`. */
function flattened(config: object, prefix = ""): [name: string, value: unknown][] {
  return Object.entries(config).flatMap(([key, value]) => {
    if (isRecord(value)) return flattened(value, `${prefix}${key}.`);
    return value === null ? [] : [[prefix + key, value] as [string, unknown]];
  });
}

function readConfig(folder: string, use: TransformerUse) {
  const file = TRANSFORMER_FILES.find((name) => existsSync(join(folder, name))) ?? TRANSFORMER_FILES[0];
  const config = readOptionalJson(join(folder, file), Config);
  const plain = plainSettings(use);
  const known = [FOLLOWED, ...(use.mayChat ? [FOLLOWED_IN_CHATS] : []), ...HARMLESS];
  for (const [name, value] of flattened(config)) {
    if (value === plain[name] || known.some((pattern) => pattern.test(name))) continue;
    const problem =
      !use.mayChat && name.startsWith("modality_config.message.")
        ? "its modality_config sends each input through the chat template"
        : `its ${file} sets ${name} to ${JSON.stringify(value)}`;
    throw new NotImportable(folder, problem);
  }
  return config;
}

export function readTransformer(folder: string, use: TransformerUse) {
  const config = readConfig(folder, use);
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
    /** Undefined where the checkpoint does not say. */
    usesChatTemplate: config.modality_config && Boolean(config.modality_config.message),
    addsGenerationPrompt: config.processing_kwargs?.chat_template?.add_generation_prompt === true,
  };
}
