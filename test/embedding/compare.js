// Compares an engine's vectors with those that sentence-transformers gave.
import { expect } from "vitest";
import { floatsOf } from "../../dist/model/gguf/floats.js";
import { openSupervisor } from "../support/engines.js";

const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
const lengthOf = (vector) => Math.sqrt(dot(vector, vector));
export const SIZES = { context: undefined, kvTokens: undefined, slots: 16 };

/** An engine in a child, which reads `env` as it starts. */
export const openWith = async (env, options) => (await openSupervisor({ ...SIZES, ...options, env })).runner;

/** Each text's cosine with sentence-transformers' vector. */
export async function compare(runner, cases) {
  const body = { input: cases.map(({ text }) => text), truncate_prompt_tokens: -1 };
  const { result, memory } = await runner.run({ url: "/v1/embeddings", body });
  expect(result.usage.prompt_tokens).toBe(cases.reduce((sum, { tokens }) => sum + tokens, 0));
  expect(memory.retained_bytes).toBe(0);
  const cosines = cases.map(({ text, vector }, index) => {
    const theirs = floatsOf(new Uint8Array(Buffer.from(vector, "base64")), "F16");
    const ours = result.data[index].embedding;
    expect.soft(lengthOf(ours) / lengthOf(theirs), text).toBeCloseTo(1, 2);
    return dot(ours, theirs) / (lengthOf(ours) * lengthOf(theirs));
  });
  return { cosines, memory };
}

export async function expectAgreement(runner, cases, leastCosine) {
  const { cosines, memory } = await compare(runner, cases);
  for (const [index, { text }] of cases.entries())
    expect.soft(cosines[index], text).toBeGreaterThan(leastCosine);
  return { memory };
}

/** Each case has a query, perhaps an instruction, and the score of each document. */
export async function expectScores(engine, cases, documents, tolerance) {
  for (const { query, instruction, scores } of cases) {
    const { results } = await engine.rerank({ query, instruction, documents, truncate_prompt_tokens: -1 });
    expect(results).toHaveLength(documents.length);
    for (const { index, relevance_score: score } of results)
      expect.soft(Math.abs(score - scores[index]), documents[index].slice(0, 40)).toBeLessThan(tolerance);
  }
}
