// Each contender's KL divergence from the F32 model, so that speeds are compared at known precision.

import { startService } from "../../test/support/service.js";
import { RELEASE_1, serviceStarterOf } from "../peers/earlier-plateau.js";
import { NO_TELEMETRY, openvinoCommand } from "../peers/openvino.js";
import { pipeThrough, post } from "./contenders.js";
import { meanDivergence, predictionsOf, referenceTexts, scoring, TOP_TOKENS } from "./divergence.js";

async function served(start, texts, { model, threads }) {
  const service = await start({ model, flags: ["--threads", threads] });
  try {
    const predict = async (tokens) =>
      predictionsOf(await post(`${service.url}/v1/completions`, scoring(tokens)));
    return await Promise.all(texts.map(predict));
  } finally {
    await service.stop();
  }
}

// llama-server cannot score a prompt. Its matrix kernels are those of release 1.
const PREDICTORS = {
  Plateau: (texts, setting) => served(startService, texts, setting),
  "release 1": async (texts, setting) => served(await serviceStarterOf(RELEASE_1), texts, setting),
  OpenVINO: async (texts, { repository }) =>
    pipeThrough(await openvinoCommand("predict", repository), { texts, top: TOP_TOKENS }, NO_TELEMETRY),
};

export async function quality({ model, repository }, threads, isChosen) {
  const texts = await referenceTexts(await model("F32"));
  const setting = { model: await model(), repository, threads };
  const figures = [];
  for (const [name, predict] of Object.entries(PREDICTORS)) {
    if (name !== "Plateau" && !isChosen(name)) continue;
    const predictions = await predict(
      texts.map(({ tokens }) => tokens),
      setting,
    );
    figures.push(`${name} ${meanDivergence(texts, predictions).toFixed(5)}`);
  }
  const tokens = texts.flatMap((text) => text.predictions).length;
  return `KL from F32 over ${tokens} tokens of ${repository}: ${figures.join(", ")}.`;
}
