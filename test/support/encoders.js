// Embedding models and rerankers for tests: real ones from the hub, and folders for the kinds that have no small one.
import { mkdir, readdir, rename, rm, symlink } from "node:fs/promises";
import { join } from "node:path";
import { quantize } from "../../dist/engine/quantize.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { makeOnce } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { generatorDigest, hubFolder, realCheckpoint } from "./models.js";
import { writeFolder } from "./models-checkpoints.js";
import { safetensorsFile } from "./models-safetensors.js";

export const EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2";
export const RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2";

const fromHub = async (spec) => (await prepareModel(`hf:${spec}`, { quantize })).path;
export const realEmbedder = (quant = "F32") => fromHub(`${EMBEDDER}:${quant}`);
export const realReranker = (quant = "F32") => fromHub(`${RERANKER}:${quant}`);

/** What sentence-transformers saves beside a model that pools by `mode`. */
export function sentenceFiles(mode, width, more = []) {
  const module = (kind, idx, path) => ({
    idx,
    name: String(idx),
    path,
    type: `sentence_transformers.models.${kind}`,
  });
  const switches = { mean: "mean_tokens", cls: "cls_token", last: "lasttoken", max: "max_tokens" };
  return {
    "modules.json": [
      module("Transformer", 0, ""),
      module("Pooling", 1, "1_Pooling"),
      ...more.map((kind, at) => module(kind, 2 + at, `${2 + at}_${kind}`)),
    ],
    "1_Pooling/config.json": {
      word_embedding_dimension: width,
      ...Object.fromEntries(
        Object.entries(switches).map(([each, name]) => [`pooling_mode_${name}`, each === mode]),
      ),
    },
  };
}

/** `files`, and links to all else that `base` has. */
function overlay(name, base, files) {
  const folder = join(
    defaultCacheDir(),
    "generated",
    generatorDigest([String(encoderFiles), Object.keys(files)]),
    name,
  );
  return makeOnce(folder, async () => {
    const draft = `${folder}.draft`;
    await rm(draft, { recursive: true, force: true });
    await mkdir(draft, { recursive: true });
    for (const file of (await readdir(base)).filter((each) => !(each in files)))
      await symlink(join(base, file), join(draft, file));
    await rename(await writeFolder(draft, files), folder);
  });
}

/** A two-layer XLM-RoBERTa with seeded weights, and with `ranks` a head that gives one score. */
export function encoderFiles({ ranks = false, vocabulary = 250_002, ...changes } = {}) {
  const width = 32;
  const linear = (name, outputs = width, inputs = width) => [
    [`${name}.weight`, [outputs, inputs], 1.5],
    [`${name}.bias`, [outputs]],
  ];
  const norm = (name) => [
    [`${name}.LayerNorm.weight`, [width], 10],
    [`${name}.LayerNorm.bias`, [width]],
  ];
  const layer = (name) => [
    ...["self.query", "self.key", "self.value", "output.dense"].flatMap((part) =>
      linear(`${name}.attention.${part}`),
    ),
    ...linear(`${name}.intermediate.dense`, 2 * width),
    ...linear(`${name}.output.dense`, width, 2 * width),
    ...norm(`${name}.attention.output`),
    ...norm(`${name}.output`),
  ];
  const tables = { word: vocabulary, position: 130, token_type: 1 };
  const rows = [
    ...Object.entries(tables).map(([name, count]) => [
      `roberta.embeddings.${name}_embeddings.weight`,
      [count, width],
    ]),
    ...norm("roberta.embeddings"),
    ...[0, 1].flatMap((index) => layer(`roberta.encoder.layer.${index}`)),
    ...(ranks ? [...linear("classifier.dense"), ...linear("classifier.out_proj", 1)] : []),
  ];
  const config = {
    ...{
      model_type: "xlm-roberta",
      architectures: [ranks ? "XLMRobertaForSequenceClassification" : "XLMRobertaModel"],
    },
    ...{ hidden_size: width, intermediate_size: 2 * width, num_hidden_layers: 2, num_attention_heads: 2 },
    ...{ max_position_embeddings: 130, type_vocab_size: 1, vocab_size: vocabulary, layer_norm_eps: 1e-5 },
    ...{ pad_token_id: 1, bos_token_id: 0, eos_token_id: 2, id2label: { 0: "score" }, ...changes },
  };
  return { "config.json": config, "model.safetensors": safetensorsFile(rows) };
}

const xlmTokenizer = () => hubFolder("FacebookAI/xlm-roberta-base", /^tokenizer\.json$/);
const XLM_SETTINGS = {
  "tokenizer_config.json": {
    model_max_length: 128,
    tokenizer_class: "XLMRobertaTokenizer",
    unk_token: "<unk>",
  },
};

/** Each gives a Hugging Face folder. The XLM-RoBERTas have the real tokenizer, and SmolLM2 is real throughout. */
export const ENCODER_FOLDERS = {
  "xlm-roberta-cls": async () =>
    overlay("xlm-roberta-cls", await xlmTokenizer(), {
      ...encoderFiles(),
      ...XLM_SETTINGS,
      ...sentenceFiles("cls", 32),
    }),
  "xlm-roberta-ranks": async () =>
    overlay("xlm-roberta-ranks", await xlmTokenizer(), { ...encoderFiles({ ranks: true }), ...XLM_SETTINGS }),
  "smollm2-last": async () =>
    overlay("smollm2-last", await realCheckpoint(), sentenceFiles("last", 576, ["Normalize"])),
  "smollm2-mean": async () => overlay("smollm2-mean", await realCheckpoint(), sentenceFiles("mean", 576)),
};
