// Tells which of llama.cpp's tokenizers does what a tokenizer.json describes.
import { dirname, join } from "node:path";
import Type, { type Static } from "typebox";
import { readJson, readOptionalJson } from "../../checkpoint/json-file.js";
import { NotImportable } from "../../checkpoint/refusal.js";
import {
  LONGEST_WORD_KEY,
  LOWERCASES_KEY,
  NORMAL_FORM_KEY,
  SPACE_SCHEME_KEY,
} from "../../gguf/text-rules.js";
import type { Metadata } from "../../gguf/writer.js";
import { AddedToken, type Algorithm, TOKEN_TYPES } from "./algorithm.js";
import { splitterName } from "./splitters.js";
import { type Stage, stagesOf } from "./stages.js";

/** The vocabulary and the merges are too long to check by schema. `tokenTable` checks what it uses. */
const TokenizerJson = Type.Object({
  added_tokens: Type.Optional(Type.Array(Type.Object({ id: Type.Integer(), ...AddedToken.properties }))),
  normalizer: Type.Optional(Type.Unknown()),
  pre_tokenizer: Type.Optional(Type.Unknown()),
  post_processor: Type.Optional(Type.Unknown()),
  model: Type.Object({
    continuing_subword_prefix: Type.Optional(Type.Unknown()),
    max_input_chars_per_word: Type.Optional(Type.Integer({ minimum: 1, maximum: 2 ** 31 - 1 })),
    vocab: Type.Union([
      Type.Unsafe<[string, number][]>(Type.Array(Type.Unknown())),
      Type.Unsafe<Record<string, number>>(Type.Object({})),
    ]),
    merges: Type.Optional(Type.Unsafe<(string | [string, string])[]>(Type.Array(Type.Unknown()))),
    byte_fallback: Type.Optional(Type.Boolean()),
    ignore_merges: Type.Optional(Type.Boolean()),
  }),
});
type TokenizerJson = Static<typeof TokenizerJson>;

const BertSettings = Type.Partial(
  Type.Object({
    tokenizer_class: Type.String(),
    do_lower_case: Type.Boolean(),
    strip_accents: Type.Boolean(),
    tokenize_chinese_chars: Type.Boolean(),
  }),
);

/** transformers' BertTokenizer sets up its normalizer from tokenizer_config.json, whatever tokenizer.json says. */
function applyBertSettings(normalizer: Stage, settingsPath: string): void {
  const settings = readOptionalJson(settingsPath, BertSettings);
  if (settings.tokenizer_class?.startsWith("Bert") === false) return;
  normalizer.lowercase = settings.do_lower_case ?? normalizer.lowercase;
  normalizer.strip_accents = settings.strip_accents ?? normalizer.strip_accents;
  normalizer.handle_chinese_chars = settings.tokenize_chinese_chars ?? normalizer.handle_chinese_chars;
}

/** The normalizers that llama.cpp or our text rules can stand in for, beside BERT's. */
const NORMALIZERS = ["Precompiled", "Replace", "Strip", "Prepend", "NFC", "Lowercase"];

/** Both SentencePiece forms may put a space before the text, as a normalizer or as a splitter. */
function addsSpace(stages: Stage[]): boolean {
  return stages.some(
    (stage) =>
      stage.type === "Prepend" ||
      (stage.type === "Metaspace" && stage.prepend_scheme !== "never" && stage.add_prefix_space !== false),
  );
}

/** SentencePiece merges the pair whose result scores highest, so the order of the merges gives the scores. */
function scoresFromMerges(tokens: string[], merges: string[]): Float32Array {
  const ranks = new Map(merges.map((merge, rank) => [merge.replace(" ", ""), rank] as const).reverse());
  return Float32Array.from(tokens, (token) => -(ranks.get(token) ?? merges.length));
}

const isWordPiece = ({ model }: TokenizerJson) => model.max_input_chars_per_word !== undefined;

/** Gemma's BPE falls back on bytes as SentencePiece's does, puts no space first, and splits at spaces that its normalizer has replaced. */
function isGemmas(json: TokenizerJson): boolean {
  const stages = [...stagesOf(json.normalizer), ...stagesOf(json.pre_tokenizer)];
  const kinds = stages.map(({ type, pattern }) => `${type} "${pattern?.String}"`).join();
  return json.model.byte_fallback === true && kinds === 'Replace " ",Split " "';
}

function wordPieceKeys(source: string, json: TokenizerJson): Metadata {
  const stages = [...stagesOf(json.normalizer), ...stagesOf(json.pre_tokenizer)];
  const kinds = stages.map((stage) => stage.type).join();
  const isBerts = kinds === "BertNormalizer,BertPreTokenizer" && stages[0]?.handle_chinese_chars !== false;
  if (!isBerts || json.model.continuing_subword_prefix !== "##")
    throw new NotImportable(source, "its WordPiece tokenizer is not BERT's");
  // llama.cpp strips accents in another way, so a text rule does that.
  return {
    model: "bert",
    "normalizer.lowercase": stages[0]?.lowercase ?? true,
    "normalizer.strip_accents": false,
  };
}

function algorithmKeys(source: string, json: TokenizerJson, tokens: string[]): Metadata {
  const { vocab, byte_fallback: byteFallback } = json.model;
  const normalizers = stagesOf(json.normalizer);
  const splitters = stagesOf(json.pre_tokenizer);
  const add_space_prefix = addsSpace([...normalizers, ...splitters]);

  if (isWordPiece(json)) return wordPieceKeys(source, json);
  const unknown = normalizers.find((stage) => !NORMALIZERS.includes(String(stage.type)));
  if (unknown) throw new NotImportable(source, `its tokenizer has the normalizer ${unknown.type}`);
  if (Array.isArray(vocab)) {
    const charsMap = normalizers.find((stage) => stage.precompiled_charsmap)?.precompiled_charsmap;
    return {
      model: "t5",
      scores: Float32Array.from(tokens, (_, id) => vocab[id]?.[1] ?? 0),
      precompiled_charsmap: charsMap && Buffer.from(charsMap, "base64"),
      remove_extra_whitespaces: true,
      add_space_prefix,
    };
  }
  const merges = (json.model.merges ?? []).map((merge) =>
    Array.isArray(merge) ? merge.join(" ") : String(merge),
  );
  if (isGemmas(json)) return { model: "gemma4", merges, add_space_prefix };
  if (byteFallback) return { model: "llama", scores: scoresFromMerges(tokens, merges), add_space_prefix };

  const pre = splitterName(splitters, json.model.ignore_merges ?? false);
  if (!pre || normalizers.some((stage) => stage.type !== "NFC")) {
    throw new NotImportable(source, "its tokenizer splits text in a way that the import does not know");
  }
  return { model: "gpt2", pre, merges };
}

function textRuleKeys(json: TokenizerJson): Metadata {
  const metaspace = stagesOf(json.pre_tokenizer).find((stage) => stage.type === "Metaspace");
  const hasScheme = json.model.byte_fallback && metaspace && addsSpace([metaspace]);
  const normalizers = stagesOf(json.normalizer);
  const stripsAccents = normalizers.some((stage) => stage.strip_accents ?? stage.lowercase);
  return {
    [NORMAL_FORM_KEY]: stripsAccents ? "unaccented" : normalizers.find((stage) => stage.type === "NFC")?.type,
    [LONGEST_WORD_KEY]: json.model.max_input_chars_per_word,
    [SPACE_SCHEME_KEY]: hasScheme ? String(metaspace.prepend_scheme ?? "always") : undefined,
    // sentence-transformers saves `do_lower_case` as this stage.
    ...(normalizers.some((stage) => stage.type === "Lowercase") && { [LOWERCASES_KEY]: true }),
  };
}

/** WordPiece marks the tokens that go on with a word, and llama.cpp those that start one. */
const withWordStart = (text: string) => (text.startsWith("##") && text !== "##" ? text.slice(2) : `▁${text}`);

function* piecesOf(json: TokenizerJson) {
  const { vocab, byte_fallback: byteFallback } = json.model;
  const entries = Array.isArray(vocab)
    ? vocab.map((entry, id) => [entry?.[0], id] as const)
    : Object.entries(vocab);
  for (const [text, id] of entries) {
    yield {
      id,
      text: isWordPiece(json) ? withWordStart(text) : text,
      type: byteFallback && /^<0x[0-9A-F]{2}>$/.test(text) ? TOKEN_TYPES.byte : TOKEN_TYPES.normal,
    };
  }
}

export function readTokenizerJson(path: string): Algorithm {
  const json = readJson(path, TokenizerJson);
  const bert = stagesOf(json.normalizer).find((stage) => stage.type === "BertNormalizer");
  if (bert) applyBertSettings(bert, join(dirname(path), "tokenizer_config.json"));
  const frame = stagesOf(json.post_processor).find((stage) => Array.isArray(stage.single) || stage.cls);
  if (frame?.single?.slice(1, -1).some((piece) => piece.SpecialToken))
    throw new NotImportable(path, "its post_processor puts several tokens before or after a text");
  return {
    source: path,
    pieces: piecesOf(json),
    added: json.added_tokens ?? [],
    // Gemma 3 lists its runs of white space as added tokens. llama.cpp would print their ▁ as it is, and merges make them anyway.
    isOrdinary: isGemmas(json) ? (text) => /^[▁\s]+$/.test(text) : undefined,
    opening: frame?.cls?.[0] ?? frame?.single?.at(0)?.SpecialToken?.id,
    closing: frame?.sep?.[0] ?? frame?.single?.at(-1)?.SpecialToken?.id,
    keys: (tokens) => algorithmKeys(path, json, tokens),
    textRules: textRuleKeys(json),
  };
}
