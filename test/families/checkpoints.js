// A tiny checkpoint of each family. transformers decides its config and its tensors' names and shapes, which
// test/oracle/families.py records. The weights come from a seed, so a test makes the same files with no Python.
import { readFileSync } from "node:fs";
import { randomBytes, spreadOf } from "../../dist/check/models/weights.js";
import { elementCount } from "../../dist/model/gguf/format.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { encodeSafetensors, seededTensor } from "../support/models-safetensors.js";
import { TOKENIZERS } from "../support/models-tokenizers.js";
import { ATTENTION_RECIPES } from "./attention.js";
import { GRANITE_RECIPE, HYBRID_RECIPES } from "./hybrids.js";

/**
 * By name. A recipe has:
 * - `config`: the arguments of transformers' AutoConfig.for_model, with a `vocab_size` of 512.
 * - `asWritten`: config.json is `config` itself, in transformers 4's spelling, and not what transformers 5 saves.
 * - `fused`: experts are saved as transformers 5 holds them, and not one by one.
 * - `editShapes(shapes)`: changes the tensors by name, to what the model's makers publish.
 * - `spreads`: pairs of a pattern for tensors' names and a `{ mean, deviation }`. The first that matches is used.
 * - `tokenizer`: one of TOKENIZERS, if not "tiny".
 * - `converts`: false if llama.cpp's converter does not take the checkpoint, with a comment that says why.
 */
export const RECIPES = { ...ATTENTION_RECIPES, ...HYBRID_RECIPES, granite: GRANITE_RECIPE };

/** Its `config` is text, since JavaScript would write 7.0 as 7, which transformers refuses for a float. */
export const recordOf = (name) =>
  JSON.parse(readFileSync(new URL(`../expected/families/${name}.json`, import.meta.url)));

const SEED = 1;

/** Logits are spread, so that near-ties are rare, and attention is sharp, so that each position counts. */
const GAINS = [
  [/embed_tokens|embeddings|lm_head/, 3],
  [/[qk]_proj/, 1.5],
];

/** Any codes, and exponents that give a matrix of 64 columns a gain near 1. */
function mxfp4Part(name, shape) {
  const bytes = randomBytes(SEED, name, elementCount(shape));
  return {
    dtype: "U8",
    shape,
    bytes: name.endsWith("_scales") ? bytes.map((byte) => 121 + (byte % 3)) : bytes,
  };
}

function tensorOf(name, shape, spreads) {
  if (/_(blocks|scales)$/.test(name)) return mxfp4Part(name, shape);
  const find = (pairs) => pairs.find(([pattern]) => pattern.test(name))?.[1];
  const spread = find(spreads) ?? spreadOf(name, shape.length > 0 ? shape : [1], find(GAINS));
  return seededTensor(name, shape, spread, { seed: SEED, dtype: "BF16" });
}

/** The files of a recipe's checkpoint by name, for a test to change. */
export function familyFiles(name, { config, shapes } = recordOf(name)) {
  const { spreads = [], tokenizer = "tiny", editShapes = (same) => same } = RECIPES[name];
  const { json, config: settings } = TOKENIZERS[tokenizer]();
  const tensors = Object.entries(editShapes(shapes)).map(([tensor, shape]) => [
    tensor,
    tensorOf(tensor, shape, spreads),
  ]);
  return {
    "config.json": Buffer.from(config),
    "tokenizer.json": { version: "1.0", ...json },
    "tokenizer_config.json": { tokenizer_class: "PreTrainedTokenizerFast", ...settings },
    "model.safetensors": encodeSafetensors(Object.fromEntries(tensors)),
  };
}

/** The same files, with these fields in the config of the text model. */
export function withSettings(files, fields) {
  const config = JSON.parse(files["config.json"]);
  Object.assign(config.text_config ?? config, fields);
  return { ...files, "config.json": Buffer.from(JSON.stringify(config)) };
}

export const writeCheckpoint = (folder, name, record) => writeFolder(folder, familyFiles(name, record));
