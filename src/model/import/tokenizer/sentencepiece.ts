// Reads a SentencePiece tokenizer.model, for a checkpoint that has no tokenizer.json.
import { dirname, join } from "node:path";
import protobuf from "protobufjs";
import Type from "typebox";
import { readBytes, readOptionalJson } from "../../checkpoint/json-file.js";
import { NotImportable } from "../../checkpoint/refusal.js";
import { SPACE_SCHEME_KEY } from "../../gguf/text-rules.js";
import { type Algorithm, TOKEN_TYPES } from "./algorithm.js";

/** The fields of SentencePiece's ModelProto that the import reads, by their numbers and with their defaults. */
const MODEL_PROTO = protobuf
  .parse(`
    syntax = "proto2";
    message Piece { optional string text = 1; optional float score = 2; optional int32 type = 3 [default = 1]; }
    message Trainer {
      optional int32 algorithm = 3 [default = 1];
      optional bool space_is_suffix = 24;
      optional bool byte_fallback = 35;
    }
    message Normalizer {
      optional bytes chars_map = 2;
      optional bool adds_space = 3 [default = true];
      optional bool squeezes_spaces = 4 [default = true];
    }
    message Model { repeated Piece pieces = 1; optional Trainer trainer = 2; optional Normalizer normalizer = 3; }`)
  .root.lookupType("Model");

interface Model {
  pieces: { text: string; score: number; type: number }[];
  trainer: { algorithm: number; spaceIsSuffix: boolean; byteFallback: boolean };
  normalizer: { charsMap: Uint8Array; addsSpace: boolean; squeezesSpaces: boolean };
}

const [UNIGRAM, BPE] = [1, 2];
/** The token that transformers puts before or after a text differs by its class. */
const Settings = Type.Partial(
  Type.Object({
    tokenizer_class: Type.String(),
    legacy: Type.Boolean(),
    add_prefix_space: Type.Boolean(),
    add_bos_token: Type.Boolean(),
    add_eos_token: Type.Boolean(),
  }),
);

function readModel(path: string): Model {
  const bytes = readBytes(path);
  try {
    const model = MODEL_PROTO.decode(bytes) as unknown as Model;
    // These two come last, and a file that is cut between fields still decodes.
    if (model.trainer && model.normalizer) return model;
  } catch {}
  throw new Error(`${path} is not a SentencePiece model, or is truncated.`);
}

/** `named` has the tokens that tokenizer_config.json names. */
export function readSentencePiece(path: string, named: { bos?: string; eos?: string }): Algorithm {
  const { pieces, trainer, normalizer } = readModel(path);
  const isLlamas =
    trainer.algorithm === BPE &&
    trainer.byteFallback &&
    !normalizer.squeezesSpaces &&
    normalizer.charsMap.length === 0;
  if (trainer.spaceIsSuffix || !(isLlamas || (trainer.algorithm === UNIGRAM && !trainer.byteFallback))) {
    throw new NotImportable(path, "its SentencePiece model is neither Llama's kind nor T5's");
  }
  const inFolder = (name: string) => join(dirname(path), name);
  const settings = readOptionalJson(inFolder("tokenizer_config.json"), Settings);
  const added = readOptionalJson(inFolder("added_tokens.json"), Type.Record(Type.String(), Type.Integer()));
  // Llama's class has its own rule for the leading space. The others leave it to SentencePiece.
  const hasOwnRule = settings.tokenizer_class?.startsWith("Llama");
  const addsSpace = hasOwnRule ? (settings.add_prefix_space ?? true) : normalizer.addsSpace;

  return {
    source: path,
    // llama.cpp looks for an added token in the raw text, and then starts afresh with a space. SentencePiece does not.
    pieces: pieces.map(({ text, type }, id) => {
      if (type !== TOKEN_TYPES.added) return { id, text, type };
      return addsSpace
        ? { id, text, type: TOKEN_TYPES.normal }
        : { id, text: text.replaceAll("▁", " "), type };
    }),
    added: Object.entries(added).map(([content, id]) => ({ id, content })),
    opening: (settings.add_bos_token ?? isLlamas) ? (named.bos ?? "<s>") : undefined,
    closing: (settings.add_eos_token ?? !isLlamas) ? (named.eos ?? "</s>") : undefined,
    keys: (tokens) => ({
      model: isLlamas ? "llama" : "t5",
      scores: Float32Array.from(tokens, (_, id) => pieces[id]?.score ?? 0),
      precompiled_charsmap: normalizer.charsMap.length > 0 ? normalizer.charsMap : undefined,
      remove_extra_whitespaces: normalizer.squeezesSpaces,
      add_space_prefix: addsSpace,
    }),
    textRules: {
      [SPACE_SCHEME_KEY]: hasOwnRule && addsSpace ? (settings.legacy ? "always" : "first") : undefined,
    },
  };
}
