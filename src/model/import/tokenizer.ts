// A checkpoint's vocabulary, special tokens and chat templates, as GGUF metadata.
import { existsSync } from "node:fs";
import { join } from "node:path";
import Type, { type Static } from "typebox";
import type { Metadata } from "../gguf/writer.js";
import { readJson, readOptionalJson, readText } from "./json-file.js";
import { NotImportable } from "./refusal.js";
import { AddedToken, algorithmKeys, stagesOf, TokenizerJson, textRuleKeys } from "./tokenizer-json.js";

const TEMPLATE_FILES = {
  default: "chat_template.jinja",
  tool_use: "additional_chat_templates/tool_use.jinja",
};

export const TOKENIZER_FILES = [
  ...["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "generation_config.json"],
  ...Object.values(TEMPLATE_FILES),
];

/** llama_token_type in llama.h. */
const TYPES = { normal: 1, unknown: 2, control: 3, added: 4, unused: 5, byte: 6 };
/** Some models leave their turn markers unmarked, which would let users' text spell them. */
const LOOKS_LIKE_CONTROL = /^<[|｜].+[|｜]>$/;

const Named = Type.Optional(Type.Union([Type.String(), Type.Object({ content: Type.String() })]));
const Settings = Type.Object({
  bos_token: Named,
  eos_token: Named,
  unk_token: Named,
  pad_token: Named,
  added_tokens_decoder: Type.Optional(Type.Record(Type.String(), AddedToken)),
  chat_template: Type.Optional(
    Type.Union([Type.String(), Type.Array(Type.Object({ name: Type.String(), template: Type.String() }))]),
  ),
});
type Settings = Static<typeof Settings>;

const TokenIds = Type.Object({
  bos_token_id: Type.Optional(Type.Integer()),
  eos_token_id: Type.Optional(Type.Union([Type.Integer(), Type.Array(Type.Integer())])),
});

/** Every row of the embedding matrix needs a token, and matrices are often padded. */
function tokenTable(source: string, json: TokenizerJson, settings: Settings, size: number) {
  const tokens = Array.from({ length: size }, (_, id) => `[PAD${id}]`);
  const types = new Int32Array(size).fill(TYPES.unused);
  const put = (id: number, text: unknown, type: number) => {
    if (typeof text !== "string" || !Number.isInteger(id) || id < 0 || id >= size) {
      throw new Error(
        `${source} does not fit its model: it has token ${id}, and the weights have ${size} tokens.`,
      );
    }
    tokens[id] = text;
    types[id] = type;
  };

  const { vocab, byte_fallback: byteFallback } = json.model;
  const entries = Array.isArray(vocab)
    ? vocab.map((entry, id) => [entry?.[0], id] as const)
    : Object.entries(vocab);
  for (const [text, id] of entries) {
    put(id, text, byteFallback && /^<0x[0-9A-F]{2}>$/.test(text) ? TYPES.byte : TYPES.normal);
  }
  const configured = Object.entries(settings.added_tokens_decoder ?? {}).map(([id, token]) => ({
    ...token,
    id: +id,
  }));
  for (const { id, content, special } of [...(json.added_tokens ?? []), ...configured]) {
    // Fine-tuners often add a padding token without a row for it.
    if (id < size)
      put(id, content, special || LOOKS_LIKE_CONTROL.test(content) ? TYPES.control : TYPES.added);
  }
  // llama.cpp would abort on this with a failed assertion.
  if (new Set(tokens).size < size) throw new Error(`${source} gives two tokens the same text.`);
  return { tokens, types };
}

function specialKeys(folder: string, json: TokenizerJson, settings: Settings, tokens: string[]) {
  const known = (id?: number) => (id !== undefined && id >= 0 && id < tokens.length ? id : undefined);
  const idOf = (token: Settings["bos_token"]) =>
    token ? known(tokens.indexOf(typeof token === "string" ? token : token.content)) : undefined;
  const model = {
    ...readJson(join(folder, "config.json"), TokenIds),
    ...readOptionalJson(join(folder, "generation_config.json"), TokenIds),
  };
  const ends = new Set([idOf(settings.eos_token), model.eos_token_id].flat().map(known));
  const [eos, eot, eom] = [...ends].filter((id) => id !== undefined);
  const frame = stagesOf(json.post_processor).find((stage) => Array.isArray(stage.single))?.single;
  const opening = idOf(frame?.at(0)?.SpecialToken?.id);
  const closing = idOf(frame?.at(-1)?.SpecialToken?.id);
  return {
    bos_token_id: opening ?? idOf(settings.bos_token) ?? known(model.bos_token_id),
    eos_token_id: eos,
    eot_token_id: eot,
    eom_token_id: eom,
    unknown_token_id: idOf(settings.unk_token),
    padding_token_id: idOf(settings.pad_token),
    add_bos_token: opening !== undefined,
    add_eos_token: closing !== undefined,
  };
}

function chatTemplate(folder: string, name: keyof typeof TEMPLATE_FILES, { chat_template: given }: Settings) {
  const path = join(folder, TEMPLATE_FILES[name]);
  // As Python's universal newlines do.
  if (existsSync(path)) return readText(path).replace(/\r\n?/g, "\n");
  const templates = typeof given === "string" ? [{ name: "default", template: given }] : given;
  return templates?.find((entry) => entry.name === name)?.template;
}

export function readTokenizer(folder: string, vocabularySize: number): Metadata {
  const path = join(folder, "tokenizer.json");
  if (!existsSync(path)) throw new NotImportable(folder, "it has no tokenizer.json");
  const json = readJson(path, TokenizerJson);
  const settings = {
    ...readOptionalJson(join(folder, "special_tokens_map.json"), Settings),
    ...readOptionalJson(join(folder, "tokenizer_config.json"), Settings),
  };
  const { tokens, types } = tokenTable(path, json, settings, vocabularySize);
  const special = specialKeys(folder, json, settings, tokens);
  const algorithm = algorithmKeys(folder, json, tokens);
  if (algorithm.model !== "gpt2" && special.unknown_token_id !== undefined) {
    types[special.unknown_token_id] = TYPES.unknown;
  }
  const keys = { ...algorithm, tokens, token_type: types, ...special };
  return {
    ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`tokenizer.ggml.${key}`, value])),
    ...textRuleKeys(json),
    "tokenizer.chat_template": chatTemplate(folder, "default", settings),
    "tokenizer.chat_template.tool_use": chatTemplate(folder, "tool_use", settings),
  };
}
