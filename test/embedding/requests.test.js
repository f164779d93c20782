// The fields and refusals of /v1/embeddings and /v1/rerank, and how inputs share a step.
import { cpSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { expectOneLine, scratchFolder } from "../model/scratch.js";
import { Dice } from "../support/dice.js";
import {
  ENCODER_FOLDERS,
  encoderFiles,
  realEmbedder,
  realReranker,
  sentenceFiles,
} from "../support/encoders.js";
import { openEngine, sharedRunner, user } from "../support/engines.js";
import { writeFolder } from "../support/models-checkpoints.js";

const OWN_SIZES = { context: undefined, kvTokens: undefined, slots: undefined };
const embedder = sharedRunner(Engine, async () => ({ ...OWN_SIZES, model: await realEmbedder("Q8_0") }));
const reranker = sharedRunner(Engine, async () => ({ ...OWN_SIZES, model: await realReranker("Q8_0") }));
const vectorsOf = async (input, fields) =>
  (await embedder.current.embed({ input, ...fields })).data.map(({ embedding }) => embedding);
const LONG = "word ".repeat(300);

describe("embeddings", () => {
  test("inputs share steps with no padding, and none changes another's vector", async () => {
    const dice = new Dice(3);
    const texts = Array.from({ length: 120 }, () =>
      Array.from({ length: dice.int(1, 12) }, () => dice.pick(["rain", "sun", "boat", "7"])).join(" "),
    );
    const before = embedder.current.status().stats;
    const { data, usage, memory } = await embedder.current.embed({ input: texts });
    const after = embedder.current.status().stats;
    expect(after.promptTokensComputed - before.promptTokensComputed).toBe(usage.prompt_tokens);
    expect(after.steps - before.steps).toBeLessThan(texts.length);
    expect(memory).toMatchObject({ kv_bytes_peak: 0, retained_bytes: 0 });
    for (const index of [0, 31, 119])
      expect(await vectorsOf(texts[index])).toEqual([
        data[index].embedding.map((value) => expect.closeTo(value, 6)),
      ]);
  });

  test("base64 holds the same floats, and dimensions gives a shorter unit vector", async () => {
    const [[whole], [packed], [short]] = await Promise.all(
      [{}, { encoding_format: "base64" }, { dimensions: 8 }].map((fields) => vectorsOf("tide", fields)),
    );
    const floats = new Float32Array(new Uint8Array(Buffer.from(packed, "base64")).buffer);
    expect([...floats]).toEqual(whole.map((value) => expect.closeTo(value, 8)));
    const length = Math.hypot(...whole.slice(0, 8));
    expect(short).toEqual(whole.slice(0, 8).map((value) => expect.closeTo(value / length, 5)));
  });

  test("token ids are the model's own if it would frame them so, and otherwise OpenAI's", async () => {
    const text = await vectorsOf("hello world");
    expect(await vectorsOf(await embedder.current.tokenize("hello world"))).toEqual(text);
    expect(await vectorsOf([[15339, 1917]])).toEqual(text);
  });

  test("a text that spells a control token stays text", async () => {
    const [tokens] = await embedder.current.promptTokens({
      url: "/v1/embeddings",
      body: { input: "a [SEP] b" },
    });
    expect([...tokens].filter((token) => token === 102)).toHaveLength(1);
  });

  test("truncate_prompt_tokens keeps the start, and the closing token", async () => {
    expect(await vectorsOf("one two three four", { truncate_prompt_tokens: 4 })).toEqual(
      await vectorsOf("one two"),
    );
    expect(
      (await embedder.current.embed({ input: LONG, truncate_prompt_tokens: -1 })).usage.prompt_tokens,
    ).toBe(256);
  });

  test.each([
    [{ input: ["fine", LONG] }, "context_length_exceeded", "input[1]"],
    [{ input: [] }, "invalid_value", "input"],
    [{ input: "a", dimensions: 385 }, "invalid_value", "dimensions"],
    [{ input: "a", truncate_prompt_tokens: 2 }, "invalid_value", "truncate_prompt_tokens"],
    [{ input: [100_300] }, "invalid_token", "input"],
    [{ input: [101, 40_000, 102] }, "invalid_token", null],
    [{ input: "a", input_type: "query" }, "unsupported_field", "input_type"],
  ])("%j is refused", async (body, code, param) => {
    await expect(embedder.current.embed(body)).rejects.toMatchObject({ status: 400, code, param });
  });
});

describe("reranking", () => {
  const ask = {
    query: "capital of Peru",
    documents: ["Cats purr.", { text: "Lima is the capital of Peru." }, "Peru has llamas."],
  };

  test("top_n keeps the best, and return_documents gives their text", async () => {
    const { results } = await reranker.current.rerank({ ...ask, top_n: 2, return_documents: true });
    expect(results).toMatchObject([
      { index: 1, document: ask.documents[1] },
      { index: 2, document: { text: "Peru has llamas." } },
    ]);
  });

  test("a pair that is too long is refused by its place", async () => {
    const refusal = reranker.current.rerank({ query: LONG, documents: ["short", LONG] });
    await expect(refusal).rejects.toMatchObject({ code: "context_length_exceeded", param: "documents[1]" });
  });

  test("each kind of model refuses the others' requests", async () => {
    const generator = await openEngine();
    const refusals = [
      embedder.current.chat({ messages: user("Hi") }),
      embedder.current.rerank(ask),
      reranker.current.embed({ input: "a" }),
      generator.embed({ input: "a" }),
    ];
    for (const { reason } of await Promise.allSettled(refusals))
      expect(reason).toMatchObject({ status: 400, code: "wrong_model_kind" });
  });
});

describe("the import", () => {
  async function folderWith(files) {
    const folder = scratchFolder();
    cpSync(await ENCODER_FOLDERS["xlm-roberta-cls"](), folder, { recursive: true, dereference: true });
    return writeFolder(folder, files);
  }
  const open = async (files) =>
    openEngine({ ...OWN_SIZES, model: await folderWith(files), cacheDir: scratchFolder() });

  test("an input has the length, the case and the default prompt that sentence-transformers gives it", async () => {
    const engine = await open({
      "sentence_bert_config.json": { max_seq_length: 40, do_lower_case: true },
      "config_sentence_transformers.json": { prompts: { query: "query: " }, default_prompt_name: "query" },
    });
    expect(engine.model).toMatchObject({ task: "embed", context: 40, vectorWidth: 32 });
    const [tokens] = await engine.promptTokens({ url: "/v1/embeddings", body: { input: "TIDE" } });
    expect([...tokens]).toEqual(await engine.tokenize("query: tide"));
  });

  test.each([
    ["a pooling that llama.cpp lacks", () => sentenceFiles("max", 32), /pools by max/],
    ["a layer after the pooling", () => sentenceFiles("mean", 32, ["Dense"]), /module of the kind Dense/],
    [
      "a default prompt that is missing",
      () => ({ "config_sentence_transformers.json": { default_prompt_name: "query" } }),
      /not one of its prompts/,
    ],
    [
      "a prompt that is not pooled",
      () => ({
        "config_sentence_transformers.json": { prompts: { query: "query: " }, default_prompt_name: "query" },
        "1_Pooling/config.json": { pooling_mode: "mean", include_prompt: false },
      }),
      /out of the pooling/,
    ],
    [
      "a classifier of two labels",
      () => ({
        ...encoderFiles({ ranks: true, vocabulary: 8, id2label: { 0: "a", 1: "b" } }),
        "modules.json": [],
      }),
      /2 labels/,
    ],
    [
      "relative positions",
      () => encoderFiles({ vocabulary: 8, position_embedding_type: "relative_key" }),
      /relative_key/,
    ],
  ])("%s is refused by name", async (_name, filesOf, pattern) => {
    await expectOneLine(open(filesOf()), pattern);
  });
});
