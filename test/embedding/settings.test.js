// Each setting of a checkpoint that would change a vector or a score is followed, or refused by name.
import { describe, expect, test } from "vitest";
import { readGguf } from "../../dist/model/gguf/reader.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { expectOneLine, scratchFolder } from "../model/scratch.js";
import { encoderFiles, sentenceFiles } from "../support/encoders.js";
import { openEngine } from "../support/engines.js";
import { checkpointFiles, writeFolder } from "../support/models-checkpoints.js";

const CHAT = await checkpointFiles("llama");
const DECODER = { ...CHAT, ...sentenceFiles("mean", 64, ["Normalize"]) };

const WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "tide", "TIDE", "query", ":"];
const special = (id) => ({ SpecialToken: { id } });
const WORD_PIECE = {
  "tokenizer_config.json": { unk_token: "[UNK]" },
  "tokenizer.json": {
    added_tokens: WORDS.slice(0, 4).map((content, id) => ({ id, content, special: true })),
    normalizer: { type: "BertNormalizer", lowercase: false },
    pre_tokenizer: { type: "BertPreTokenizer" },
    post_processor: { single: [special("[CLS]"), { Sequence: {} }, special("[SEP]")] },
    model: {
      ...{ continuing_subword_prefix: "##", max_input_chars_per_word: 100 },
      vocab: Object.fromEntries(WORDS.map((word, id) => [word, id])),
    },
  },
};
const ENCODER = { ...encoderFiles({ vocabulary: 8 }), ...WORD_PIECE, ...sentenceFiles("mean", 32) };
const RERANKER = { ...encoderFiles({ vocabulary: 8, ranks: true }), ...WORD_PIECE };
const UNIGRAM = { ...ENCODER, "tokenizer.json": { model: { vocab: WORDS.map((word) => [word, 0]) } } };

const [CONFIG, TOKENIZER] = ["config.json", "tokenizer_config.json"];
const [TRANSFORMER, SETTINGS] = ["sentence_bert_config.json", "config_sentence_transformers.json"];
const QUERY_PROMPT = { [SETTINGS]: { prompts: { query: "query: " }, default_prompt_name: "query" } };

/** The import of `files`, with these fields changed in each file. A list replaces its file. */
async function imported(files, changes = {}) {
  const changed = Object.entries(changes).map(([name, fields]) => [
    name,
    Array.isArray(fields) ? fields : { ...files[name], ...fields },
  ]);
  const folder = await writeFolder(scratchFolder(), { ...files, ...Object.fromEntries(changed) });
  return (await prepareModel(folder, { cacheDir: scratchFolder() })).path;
}

const open = async (files, changes) =>
  openEngine({ model: await imported(files, changes), context: undefined, kvTokens: undefined });

async function wordsOf(engine, url, body) {
  const [tokens] = await engine.promptTokens({ url, body });
  return Array.from(tokens, (token) => WORDS[token]).join(" ");
}

describe("followed", () => {
  const limit = { [TOKENIZER]: { model_max_length: 24 } };

  test.each([
    ["an encoder's model_max_length", ENCODER, limit, 24],
    ["a decoder's model_max_length", DECODER, limit, 24],
    ["a reranker's model_max_length", RERANKER, limit, 24],
    ["the older max_len", ENCODER, { [TOKENIZER]: { max_len: 24 } }, 24],
    ["max_seq_length, which comes first", ENCODER, { ...limit, [TRANSFORMER]: { max_seq_length: 40 } }, 40],
    [
      "the tokenizer's arguments",
      ENCODER,
      { [TRANSFORMER]: { max_seq_length: 40, tokenizer_args: limit[TOKENIZER] } },
      24,
    ],
    [
      "a config under an older name",
      ENCODER,
      { "sentence_xlm-roberta_config.json": { max_seq_length: 40 } },
      40,
    ],
    [
      "the positions, where the tokenizer has no limit",
      ENCODER,
      { [TOKENIZER]: { model_max_length: 1e30 } },
      128,
    ],
    ["the positions, for a model that generates", CHAT, limit, 1024],
  ])("the context is %s", async (_name, files, changes, context) => {
    const { metadata } = readGguf(await imported(files, changes));
    expect(metadata.get(`${metadata.get("general.architecture")}.context_length`)).toBe(context);
  });

  test("an input has the length, the case and the default prompt that sentence-transformers gives it", async () => {
    const engine = await open(ENCODER, {
      ...QUERY_PROMPT,
      [TRANSFORMER]: { max_seq_length: 40, do_lower_case: true },
    });
    expect(engine.model).toMatchObject({ task: "embed", context: 40, vectorWidth: 32 });
    expect(await wordsOf(engine, "/v1/embeddings", { input: "TIDE" })).toBe("[CLS] query : tide [SEP]");
  });

  test("a reranker's default prompt goes before the query, and tokenizer_config.json decides a BERT's case", async () => {
    const engine = await open(RERANKER, { ...QUERY_PROMPT, [TOKENIZER]: { do_lower_case: true } });
    const words = await wordsOf(engine, "/v1/rerank", { query: "TIDE", documents: ["tide"] });
    expect(words).toBe("[CLS] query : tide [SEP] tide [SEP]");
  });

  test("a Lowercase normalizer has the effect of do_lower_case", async () => {
    const [normalizer, setting] = await Promise.all([
      imported(UNIGRAM, { "tokenizer.json": { normalizer: { normalizers: [{ type: "Lowercase" }] } } }),
      imported(UNIGRAM, { [TRANSFORMER]: { do_lower_case: true } }),
    ]);
    expect(readGguf(normalizer).metadata).toEqual(readGguf(setting).metadata);
  });

  test("truncate_dim cuts the normalized vector, and bounds `dimensions`", async () => {
    const [whole, cut] = [await open(DECODER), await open(DECODER, { [SETTINGS]: { truncate_dim: 8 } })];
    const vectorOf = async (engine, fields) =>
      (await engine.embed({ input: "tide", ...fields })).data[0].embedding;
    expect(await vectorOf(cut)).toEqual((await vectorOf(whole)).slice(0, 8));
    expect(await vectorOf(cut, { dimensions: 4 })).toEqual(await vectorOf(whole, { dimensions: 4 }));
    await expect(vectorOf(cut, { dimensions: 9 })).rejects.toMatchObject({
      status: 400,
      param: "dimensions",
    });
  });

  test.each([
    ["an embedder", ENCODER, "feature-extraction", "last_hidden_state", "token_embeddings"],
    ["a reranker", RERANKER, "sequence-classification", "logits", "scores"],
  ])(
    "what sentence-transformers 6 saves for %s changes nothing",
    async (_name, files, task, output, name) => {
      const saved = {
        ...{ transformer_task: task, module_output_name: name, unpad_inputs: false, query_length: null },
        modality_config: { text: { method: "forward", method_output_name: output } },
        model_args: { dtype: "float16" },
      };
      expect(readGguf(await imported(files, { [TRANSFORMER]: saved }))).toEqual(
        readGguf(await imported(files)),
      );
    },
  );
});

describe("refused by name", () => {
  const forward = (method_output_name) => ({ method: "forward", method_output_name });
  const modules = (change) => ({ "modules.json": change(DECODER["modules.json"]) });
  const withModule = (at, fields) => modules((all) => all.with(at, { ...all[at], ...fields }));
  const twoOpeners = { single: [special("[CLS]"), special("[PAD]"), { Sequence: {} }] };

  test.each([
    [/is_causal is false/, DECODER, { [CONFIG]: { is_causal: false } }],
    [/use_bidirectional_attention/, DECODER, { [CONFIG]: { use_bidirectional_attention: true } }],
    [
      /auto_map runs code of its own, own\.Model/,
      DECODER,
      { [CONFIG]: { auto_map: { AutoModel: "own.Model" } } },
    ],
    [/is_decoder/, ENCODER, { [CONFIG]: { is_decoder: true } }],
    [/relative_key/, ENCODER, { [CONFIG]: { position_embedding_type: "relative_key" } }],
    [/2 labels/, RERANKER, { [CONFIG]: { id2label: { 0: "a", 1: "b" } } }],
    [/activation_fn is torch\.nn\.Tanh/, RERANKER, { [SETTINGS]: { activation_fn: "torch.nn.Tanh" } }],
    [/model_type is SparseEncoder/, ENCODER, { [SETTINGS]: { model_type: "SparseEncoder" } }],
    [/not one of its prompts/, ENCODER, { [SETTINGS]: { default_prompt_name: "query" } }],
    [/out of the pooling/, ENCODER, { ...QUERY_PROMPT, "1_Pooling/config.json": { include_prompt: false } }],
    [/pools by max/, ENCODER, sentenceFiles("max", 32)],
    [/module of the kind Dense/, ENCODER, sentenceFiles("mean", 32, ["Dense"])],
    [/module of the kind own\.Transformer/, DECODER, withModule(0, { type: "own.Transformer" })],
    [/module of the kind Normalize/, DECODER, modules(([first, second, third]) => [first, third, second])],
    [/Pooling module has the path "other"/, DECODER, withModule(1, { path: "other" })],
    [
      /module_input_name is token_embeddings/,
      DECODER,
      { "2_Normalize/config.json": { module_input_name: "token_embeddings" } },
    ],
    ...[
      [
        /modality_config sends each input through the chat template/,
        { modality_config: { message: forward("last_hidden_state") } },
      ],
      [
        /modality_config\.text\.method_output_name to "pooler_output"/,
        { modality_config: { text: forward("pooler_output") } },
      ],
      [/transformer_task to "fill-mask"/, { transformer_task: "fill-mask" }],
      [
        /processing_kwargs\.text\.add_special_tokens/,
        { processing_kwargs: { text: { add_special_tokens: false } } },
      ],
      [/config_args\.is_causal to false/, { config_args: { is_causal: false } }],
      [/query_length to 32/, { query_length: 32 }],
      [/a_later_key/, { a_later_key: true }],
    ].map(([reason, fields]) => [reason, DECODER, { [TRANSFORMER]: fields }]),
    [/truncation_side is left/, DECODER, { [TOKENIZER]: { truncation_side: "left" } }],
    [/normalizer NFKC/, UNIGRAM, { "tokenizer.json": { normalizer: { type: "NFKC" } } }],
    [/post_processor puts several tokens/, ENCODER, { "tokenizer.json": { post_processor: twoOpeners } }],
  ])("%s", async (reason, files, changes) => {
    await expectOneLine(imported(files, changes), reason);
  });
});
