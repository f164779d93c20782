// The default model, SmolLM3-3B in Q8_0, against transformers in F32 on the same trained weights.
import { expect, test } from "vitest";
import { open } from "../../families/agreement.js";
import { expected, imported, scoreDifference } from "../../model/compare.js";
import { expectSameIds } from "../../model/token-ids.js";

const RECORDED = expected("smollm3");
/** In nats a token. Q8_0 rounds the weights and the activations. */
const Q8_0_TOLERANCE = 0.05;

const path = await imported("hf:HuggingFaceTB/SmolLM3-3B:Q8_0");

test("SmolLM3-3B reads texts as the same ids", async () => {
  await expectSameIds(path, RECORDED);
});

test("SmolLM3-3B scores conversations as transformers does", async ({ annotate }) => {
  const difference = await scoreDifference(
    await open(path, { context: 256, slots: 2, stepTokens: 128 }),
    RECORDED.scored,
  );
  expect(difference).toBeLessThan(Q8_0_TOLERANCE);
  await annotate(`within ${difference.toFixed(4)}`);
});
