// Embeddings and scores against sentence-transformers, whose results test/oracle/embeddings.py has recorded.
import { describe, expect, test } from "vitest";
import { floatsOf } from "../../dist/model/gguf/floats.js";
import expected from "../expected/embeddings.json";
import { ENCODER_FOLDERS, realEmbedder, realReranker } from "../support/encoders.js";
import { openEngine } from "../support/engines.js";

const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
const lengthOf = (vector) => Math.sqrt(dot(vector, vector));
const open = (model, options) =>
  openEngine({ model, context: undefined, kvTokens: undefined, slots: 16, ...options });

async function expectAgreement(engine, cases, leastCosine) {
  const reply = await engine.embed({ input: cases.map(({ text }) => text), truncate_prompt_tokens: -1 });
  for (const [index, { text, vector }] of cases.entries()) {
    const theirs = floatsOf(new Uint8Array(Buffer.from(vector, "base64")), "F16");
    const ours = reply.data[index].embedding;
    expect.soft(dot(ours, theirs) / (lengthOf(ours) * lengthOf(theirs)), text).toBeGreaterThan(leastCosine);
    expect.soft(lengthOf(ours) / lengthOf(theirs), text).toBeCloseTo(1, 2);
  }
  expect(reply.usage.prompt_tokens).toBe(cases.reduce((sum, { tokens }) => sum + tokens, 0));
  expect(reply.memory.retained_bytes).toBe(0);
  return reply;
}

describe("embeddings", () => {
  const miniLm = expected["all-MiniLM-L6-v2"];

  test.each([
    ["F32", 0.9999],
    ["Q8_0", 0.998],
  ])("all-MiniLM-L6-v2 in %s agrees on 50 texts, to a cosine of %d", async (quant, cosine) => {
    expect(miniLm).toHaveLength(50);
    await expectAgreement(await open(await realEmbedder(quant)), miniLm, cosine);
  });

  test("an XLM-RoBERTa pools by its first token, and keeps its vectors' length", async () => {
    await expectAgreement(
      await open(await ENCODER_FOLDERS["xlm-roberta-cls"]()),
      expected["xlm-roberta-cls"],
      0.9999,
    );
  });

  test.each(["smollm2-last", "smollm2-mean"])("the decoder %s agrees, over several steps", async (name) => {
    const engine = await open(`${await ENCODER_FOLDERS[name]()}:F32`, { context: 512, stepTokens: 64 });
    const { memory } = await expectAgreement(engine, expected[name], 0.9999);
    expect(memory.kv_tokens_peak).toBeGreaterThan(200);
  });
});

describe("reranking", () => {
  const { documents } = expected;
  const orderOf = (scores) => [...scores.keys()].sort((a, b) => scores[b] - scores[a]);

  test.each([
    ["ms-marco-MiniLM-L6-v2", realReranker, 0.03],
    ["xlm-roberta-ranks", ENCODER_FOLDERS["xlm-roberta-ranks"], 0.002],
  ])("%s gives the same scores, also for pairs that are cut", async (name, modelOf, tolerance) => {
    const engine = await open(await modelOf());
    for (const { query, scores } of expected[name]) {
      const { results } = await engine.rerank({ query, documents, truncate_prompt_tokens: -1 });
      for (const { index, relevance_score: score } of results)
        expect.soft(Math.abs(score - scores[index])).toBeLessThan(tolerance);
      if (modelOf === realReranker) expect(results.map(({ index }) => index)).toEqual(orderOf(scores));
    }
  });
});
