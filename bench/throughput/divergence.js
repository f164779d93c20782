// How far a contender's predictions are from those of the unquantized model, as the mean KL divergence.
// A prediction maps the ids of the 20 likeliest next tokens to their logprobs.
import { readFile, writeFile } from "node:fs/promises";
import { Engine } from "../../dist/index.js";
import { makeOnce } from "../../dist/system/build-step.js";
import { DEVICE } from "../../test/support/device.js";
import { OPENINGS } from "./texts.js";

export const TOP_TOKENS = 20;
const TEXT_TOKENS = 256;

/** Plateau's request for the predictions along a list of tokens. */
export const scoring = (prompt) => ({ prompt, max_tokens: 1, prompt_logprobs: TOP_TOKENS, temperature: 0 });

/** From the reply to that: a prediction for each token after the first. */
export function predictionsOf(reply) {
  const likeliest = (row) =>
    Object.entries(row).flatMap(([id, { rank, logprob }]) => (rank ? [[id, logprob]] : []));
  return reply.choices[0].prompt_logprobs.slice(1).map((row) => Object.fromEntries(likeliest(row)));
}

async function writeReference(model, path) {
  const engine = await Engine.open({ model, device: DEVICE, context: 512, kvTokens: 4096 });
  const sample = async (prompt, seed) => {
    const settings = { seed, temperature: 0.8, max_tokens: TEXT_TOKENS, ignore_eos: true };
    const { choices } = await engine.complete({ prompt, ...settings });
    const tokens = await engine.tokenize(prompt + choices[0].text);
    return { tokens, predictions: predictionsOf(await engine.complete(scoring(tokens))) };
  };
  try {
    await writeFile(path, JSON.stringify(await Promise.all(OPENINGS.map(sample))));
  } finally {
    await engine.close();
  }
}

/** Texts that the F32 model wrote, with its own predictions. They are kept beside it. */
export async function referenceTexts(f32Model) {
  const path = `${f32Model}.reference.json`;
  return JSON.parse(await readFile(await makeOnce(path, () => writeReference(f32Model, path)), "utf8"));
}

/** Over the tokens that both predictions have, with all the others as one more outcome. */
function divergence(reference, other) {
  const ids = Object.keys(reference).filter((id) => id in other);
  const outcomes = (prediction) => {
    const chances = ids.map((id) => Math.exp(prediction[id]));
    return [...chances, Math.max(1e-6, 1 - chances.reduce((sum, chance) => sum + chance, 0))];
  };
  const theirs = outcomes(other);
  return outcomes(reference).reduce((sum, chance, at) => sum + chance * Math.log(chance / theirs[at]), 0);
}

/** In nats a token. `predictions` has a list for each text. */
export function meanDivergence(texts, predictions) {
  const all = texts.flatMap((text, index) =>
    text.predictions.map((reference, at) => divergence(reference, predictions[index][at])),
  );
  return all.reduce((sum, value) => sum + value, 0) / all.length;
}
