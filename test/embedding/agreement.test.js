// Embeddings and scores against sentence-transformers, whose results test/oracle/embeddings.py has recorded.
import { describe, expect, test } from "vitest";
import expected from "../expected/embeddings.json";
import { ENCODER_FOLDERS, realEmbedder, realReranker } from "../support/encoders.js";
import { openEngine } from "../support/engines.js";
import { compare, expectAgreement, openWith, SIZES } from "./compare.js";

const open = (model, options) => openEngine({ model, ...SIZES, ...options });

describe("embeddings", () => {
  const miniLm = expected["all-MiniLM-L6-v2"];

  const inEightBits = async (env) => openWith(env, { model: await realEmbedder("Q8_0"), device: "cpu" });

  test("all-MiniLM-L6-v2 agrees on 50 texts, to a cosine of 0.9999", async () => {
    expect(miniLm).toHaveLength(50);
    await expectAgreement(await open(await realEmbedder()), miniLm, 0.9999);
  });

  test.each(["F32", "F16", "BF16"])("in %s on the AVX2 kernels, it agrees to 0.9999", async (type) => {
    const options = { model: await realEmbedder(type), device: "cpu" };
    await expectAgreement(await openWith({ PLATEAU_CPU_KERNELS: "avx2" }, options), miniLm, 0.9999);
  });

  test("in Q8_0 on the AVX2 kernels, it agrees to 0.998", async () => {
    await expectAgreement(await inEightBits({ PLATEAU_CPU_KERNELS: "avx2" }), miniLm, 0.998);
  });

  // With VNNI, 32 inputs share a scale as in ggml, so BERT's outliers cost more than with AVX2.
  test("in Q8_0 on this CPU's own kernels, it agrees to 0.999 on average, and about as well as on ggml's", async () => {
    const meanError = async (env) => {
      const { cosines } = await compare(await inEightBits(env), miniLm);
      return 1 - cosines.reduce((sum, cosine) => sum + cosine) / cosines.length;
    };
    const ours = await meanError({});
    expect(ours).toBeLessThan(0.001);
    expect(ours).toBeLessThan(1.2 * (await meanError({ PLATEAU_CPU_KERNELS: "ggml" })));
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
