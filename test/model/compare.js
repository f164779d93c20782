// Runs the cases of test/expected in the native engine, and compares the results with transformers'.
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { openChildLink } from "../../dist/addon/link-child.js";
import { quantize } from "../../dist/engine/quantize.js";
import { Session } from "../../dist/engine/session.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { DEVICE } from "../support/device.js";

/** The mean difference between logprobs that is allowed, in nats a token. */
export const TOLERANCE = 0.02;
/** Where transformers' best two tokens are closer than this, in nats, rounding may pick the other. */
export const NEAR_TIE = 0.05;

const GREEDY = {
  ...{ temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0, ignoreEos: false },
  ...{ repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0, logitBias: [] },
};
const PLAIN_JOB = {
  ...{ choices: 1, beams: 1, lengthPenalty: 1, sampling: GREEDY, stop: [], priority: 5, stream: false },
  ...{ logprobs: null, promptLogprobs: null, grammar: null, adapter: null },
};

export const expected = (name) =>
  JSON.parse(readFileSync(new URL(`../expected/${name}.json`, import.meta.url)));

export const imported = async (spec) => (await prepareModel(spec, { quantize })).path;

export async function openSession(modelPath, options = {}) {
  const settings = { modelPath, device: DEVICE, threads: 1, slots: 8, context: 128, ...options };
  const session = await Session.open(await openChildLink(), settings);
  await session.load().catch(async (error) => {
    await session.close();
    throw error;
  });
  return session;
}

export async function run(session, { prompt, ...job }) {
  const result = { tokens: [], logprobs: [], promptLogprobs: [] };
  const end = await session.submit(
    { ...PLAIN_JOB, ...job, prompt: Int32Array.from(prompt) },
    {
      onPromptScores: ({ logprobs }) => result.promptLogprobs.push(...logprobs),
      onProgress({ tokens, scores }) {
        result.tokens.push(...tokens);
        result.logprobs.push(...(scores?.logprobs ?? []));
      },
    },
  );
  expect(end).toMatchObject({ ending: "completed", retainedBytes: 0 });
  return result;
}

export function meanDifference(ours, theirs) {
  expect(ours).toHaveLength(theirs.length);
  return ours.reduce((sum, value, index) => sum + Math.abs(value - theirs[index]), 0) / ours.length;
}

/** The mean difference from the scores of these prompts. */
export async function scoreDifference(session, cases, job = {}) {
  const results = await Promise.all(
    cases.map(({ prompt }) => run(session, { prompt, maxTokens: 0, promptLogprobs: 0, ...job })),
  );
  return meanDifference(
    results.flatMap((result) => result.promptLogprobs),
    cases.flatMap(({ logprobs }) => logprobs),
  );
}

/** Checks that each answer leaves transformers' at a near-tie or never, and that its logprobs agree until then. */
export function expectSameAnswers(results, cases) {
  const [ours, theirs] = [[], []];
  for (const [index, { tokens, logprobs, margins }] of cases.entries()) {
    const parting = tokens.findIndex((token, at) => token !== results[index].tokens[at]);
    if (parting >= 0)
      expect(margins[parting], `the margin at token ${parting} of case ${index}`).toBeLessThan(NEAR_TIE);
    const agreed = parting >= 0 ? parting : tokens.length;
    ours.push(...results[index].logprobs.slice(0, agreed));
    theirs.push(...logprobs.slice(0, agreed));
  }
  const difference = meanDifference(ours, theirs);
  expect(difference).toBeLessThan(TOLERANCE);
  const total = cases.flatMap(({ tokens }) => tokens).length;
  return `${ours.length} of ${total} greedy tokens equal, logprobs within ${difference.toFixed(4)}`;
}

export async function expectGreedy(session, cases, job = {}) {
  const answer = ({ prompt, tokens }) =>
    run(session, { prompt, maxTokens: tokens.length, logprobs: 0, ...job });
  return expectSameAnswers(await Promise.all(cases.map(answer)), cases);
}

export async function expectBeams(session, cases) {
  const search = ({ prompt, beams, lengthPenalty, maxTokens }) =>
    run(session, { prompt, beams, lengthPenalty, maxTokens });
  const firm = cases.filter(({ nearTie }) => !nearTie);
  // Otherwise an engine that ignored beams would pass.
  expect(firm.filter(({ equalsGreedy }) => !equalsGreedy).length).toBeGreaterThan(3);
  const results = await Promise.all(firm.map(search));
  expect(results.map(({ tokens }) => tokens)).toEqual(firm.map(({ tokens }) => tokens));
  return `${firm.length} of ${cases.length} searches are free of near-ties, and equal`;
}
