// Qwen3-Reranker and Qwen3-Embedding as llama.cpp's converter writes them, against transformers.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { quantize } from "../../../dist/engine/quantize.js";
import { expectAgreement, expectScores, SIZES } from "../../embedding/compare.js";
import expected from "../../expected/rerankers.json";
import { openEngine } from "../../support/engines.js";
import { writeFolder } from "../../support/models-checkpoints.js";
import { DECODER_RERANKERS, qwenEmbedderFiles } from "../../support/rerankers.js";
import { convert } from "./convert.js";

const [RERANKER, EMBEDDER] = ["Qwen3-Reranker-tiny", "Qwen3-Embedding-tiny"];

/** The converter does not note Qwen's NFC, so a text with its accents apart gets other tokens than in transformers. */
const isComposed = (text) => text === text.normalize("NFC");
const DOCUMENTS = expected.documents.filter(isComposed);
const RANKINGS = expected[RERANKER].map((ranking) => ({
  ...ranking,
  scores: ranking.scores.filter((_, at) => isComposed(expected.documents[at])),
}));

let scratch;
const converted = (name) => join(scratch, name, "converted.gguf");
beforeAll(async () => {
  scratch = mkdtempSync(join(tmpdir(), "plateau-converter-"));
  await convert([
    await writeFolder(join(scratch, RERANKER), await DECODER_RERANKERS[RERANKER]()),
    await writeFolder(join(scratch, EMBEDDER), await qwenEmbedderFiles()),
  ]);
}, 1_800_000);
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

test("the reranker gives Qwen's scores, with and without an instruction", async () => {
  const engine = await openEngine({ ...SIZES, model: converted(RERANKER) });
  expect(engine.model.task).toBe("rerank");
  await expectScores(engine, RANKINGS, DOCUMENTS, 0.005);
});

test("so it does in Q8_0, where its head is quantized too", async () => {
  const model = join(scratch, "Q8_0.gguf");
  await quantize(converted(RERANKER), model, "Q8_0");
  await expectScores(await openEngine({ ...SIZES, model }), RANKINGS, DOCUMENTS, 0.06);
});

test("the embedder gives sentence-transformers' vectors", async () => {
  const cases = expected[EMBEDDER].filter(({ text }) => isComposed(text));
  await expectAgreement(await openEngine({ ...SIZES, model: converted(EMBEDDER) }), cases, 0.9999);
});
