// An input's vector or score does not depend on what else is in its step, or on where in the step it lies.
import { expect, test } from "vitest";
import { Dice } from "../support/dice.js";
import { ENCODER_FOLDERS, realEmbedder, realReranker } from "../support/encoders.js";
import { openEngine } from "../support/engines.js";

const dice = new Dice(17);
// Every fourth is long enough for attention to cut it into runs.
const TEXTS = Array.from({ length: 24 }, (_, index) =>
  Array.from({ length: index % 4 === 3 ? dice.int(33, 80) : dice.int(1, 12) }, () =>
    dice.pick(["rain", "sun", "boat", "7"]),
  ).join(" "),
);

const vectorsOf = async (engine, input) =>
  (await engine.embed({ input })).data.map(({ embedding }) => embedding);

async function scoresOf(engine, documents) {
  const { results } = await engine.rerank({ query: "rain on a boat", documents });
  return results.toSorted((a, b) => a.index - b.index).map(({ relevance_score: score }) => score);
}

test.each([
  ["the mean, in Q8_0", () => realEmbedder("Q8_0"), vectorsOf],
  ["the mean, in F32", () => realEmbedder("F32"), vectorsOf],
  ["the mean, in F16", () => realEmbedder("F16"), vectorsOf],
  ["the first token", ENCODER_FOLDERS["xlm-roberta-cls"], vectorsOf],
  ["a reranker's head", () => realReranker("Q8_0"), scoresOf],
  ["a decoder's mean, in Q8_0", async () => `${await ENCODER_FOLDERS["smollm2-mean"]()}:Q8_0`, vectorsOf],
])("%s gives an input the same bits alone and among others", async (_name, modelOf, resultsOf) => {
  const options = { device: "cpu", threads: 2, slots: 16, context: 128, stepTokens: 128 };
  const engine = await openEngine({ ...options, model: await modelOf() });
  const together = await resultsOf(engine, TEXTS);
  expect(engine.status().stats.steps).toBeLessThan(TEXTS.length);
  for (const [index, text] of TEXTS.entries())
    expect(await resultsOf(engine, [text]), text).toEqual([together[index]]);
});
