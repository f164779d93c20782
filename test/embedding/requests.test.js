// The fields and refusals of /v1/embeddings and /v1/rerank, and how inputs share a step.
import { describe, expect, test } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { Dice } from "../support/dice.js";
import { realEmbedder, realReranker } from "../support/encoders.js";
import { openEngine, sharedRunner, user } from "../support/engines.js";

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

  describe("token ids", () => {
    const HELLO = { own: [7592, 2088], framed: [101, 7592, 2088, 102], openAi: [15339, 1917] };

    test.each([
      ["the model's own, between its control tokens", [HELLO.framed]],
      ["the model's own, when the request says so", [HELLO.own, HELLO.framed], "model"],
      ["OpenAI's, when the request says so", [HELLO.openAi], "cl100k_base"],
    ])("are read as %s", async (_name, input, token_vocabulary) => {
      expect(await vectorsOf(input, { token_vocabulary })).toEqual(
        await vectorsOf(input.map(() => "hello world")),
      );
    });

    test.each([
      ["hello world.", [...HELLO.openAi, 13]],
      [" tide", [43_038]],
    ])("of %j are OpenAI's, since the model has no such tokens", async (text, input) => {
      expect(await vectorsOf(input)).toEqual(await vectorsOf(text));
    });

    test.each([
      ["the model's own", [HELLO.own]],
      ["the model's own, beside framed ones", [HELLO.framed, HELLO.own]],
      ["framed at one end", [HELLO.framed.slice(0, -1)]],
      ["OpenAI's, which the model has too", [HELLO.openAi]],
      ["framed, and said to be OpenAI's", [HELLO.framed], "cl100k_base"],
    ])("that are %s are refused, not guessed", async (_name, input, token_vocabulary) => {
      const message = expect.stringMatching(/token_vocabulary.*check_embedding_ctx_length=False/);
      await expect(vectorsOf(input, { token_vocabulary })).rejects.toMatchObject({
        status: 400,
        param: "input",
        message,
      });
    });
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
    [{ input: [101, 40_000, 102] }, "invalid_token", "input"],
    [{ input: [40_000], token_vocabulary: "model" }, "invalid_token", null],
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

  const scoresOf = async (documents, fields) =>
    (await reranker.current.rerank({ query: ask.query, documents, ...fields })).results
      .sort((a, b) => a.index - b.index)
      .map(({ relevance_score: score }) => score);

  test("max_tokens_per_doc cuts each document, and not the query", async () => {
    const scores = await scoresOf(["Lima is the capital of Peru.", "Cats"], { max_tokens_per_doc: 2 });
    expect(scores).toEqual(await scoresOf(["Lima is", "Cats"]));
  });

  test("under max_tokens_per_doc, a document that is too long for the model has the score of its best passage", async () => {
    // Three control tokens and the query's three leave 506 of the context.
    const [filler, answer] = ["word ".repeat(506), "Lima is the capital of Peru."];
    const [ofFiller, ofAnswer, ofNothing] = await scoresOf([filler, answer, ""]);
    const documents = [filler + answer, filler + filler + answer, ""];
    expect(await scoresOf(documents, { max_tokens_per_doc: 1012 })).toEqual([ofAnswer, ofFiller, ofNothing]);
  });

  test("over 10,000 passages are refused", async () => {
    const body = { query: LONG, documents: Array(2048).fill("a ".repeat(1100)), max_tokens_per_doc: 4096 };
    await expect(reranker.current.rerank(body)).rejects.toMatchObject({ status: 400, param: "documents" });
  });

  test("no documents give no results", async () => {
    const reply = await reranker.current.rerank({ ...ask, documents: [] });
    expect(reply).toMatchObject({ results: [], usage: { total_tokens: 0 } });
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
