// How far a GGUF file's logprobs are from those that transformers gave for its recipe.
import { expect, onTestFinished } from "vitest";
import { quantize } from "../../dist/engine/quantize.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { expectGreedy, openSession, run, scoreDifference } from "../model/compare.js";
import { scratchFolder } from "../model/scratch.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { RECIPES, recordOf } from "./checkpoints.js";

/** In nats a token. These weights are random and narrow, so rounding moves their scores far more than a trained model's. */
export const BOUNDS = { meanInF32: 0.005, meanInBf16: 0.07, medianInMxfp4: 0.1 };

export const isMxfp4 = (name) => RECIPES[name].config.quantization_config?.quant_method === "mxfp4";

/** `quant` is a name's ending, such as ":F32". */
export async function importFiles(files, quant = "") {
  const folder = await writeFolder(scratchFolder(), files);
  return (await prepareModel(folder + quant, { quantize, cacheDir: scratchFolder() })).path;
}

/** Prompts are longer than a step, so each is cut into several. */
export async function open(path, options) {
  const session = await openSession(path, { stepTokens: 32, ...options });
  onTestFinished(() => session.close());
  return session;
}

export const meanFrom = (session, name) => scoreDifference(session, recordOf(name).scored);

/** Checks the scores of prompts, and then an answer that is made a token at a time. Gives a summary. */
export async function expectAgreement(session, name) {
  const difference = await meanFrom(session, name);
  expect(difference).toBeLessThan(BOUNDS.meanInF32);
  return `prompt scores within ${difference.toFixed(4)}; ${await expectGreedy(session, recordOf(name).greedy)}`;
}

/** For quantized activations, which change some tokens' experts, and so those tokens' scores by far. */
export async function expectMedianAgreement(session, name) {
  const differences = [];
  for (const { prompt, logprobs } of recordOf(name).scored) {
    const { promptLogprobs } = await run(session, { prompt, maxTokens: 0, promptLogprobs: 0 });
    differences.push(...logprobs.map((theirs, at) => Math.abs(theirs - promptLogprobs[at])));
  }
  const median = differences.sort((a, b) => a - b)[differences.length >> 1];
  expect(median).toBeLessThan(BOUNDS.medianInMxfp4);
  return `half of the scores within ${median.toFixed(4)}`;
}
