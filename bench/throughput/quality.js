// Each contender's KL divergence from the F32 model, so that speeds are compared at known precision.

import { startService } from "../../test/support/service.js";
import { NO_TELEMETRY, openvinoCommand } from "../peers/openvino.js";
import { pipeThrough, post } from "./contenders.js";
import { meanDivergence, predictionsOf, referenceTexts, scoring, TOP_TOKENS } from "./divergence.js";

async function served(texts, { model, threads }, env) {
  const service = await startService({ model, env, flags: ["--threads", threads] });
  try {
    const predict = async (tokens) =>
      predictionsOf(await post(`${service.url}/v1/completions`, scoring(tokens)));
    return await Promise.all(texts.map(predict));
  } finally {
    await service.stop();
  }
}

// llama-server cannot score a prompt, so Plateau runs llama.cpp's own kernels in its place.
const PREDICTORS = {
  Plateau: served,
  "llama-server": (texts, setting) => served(texts, setting, { PLATEAU_CPU_KERNELS: "ggml" }),
  OpenVINO: async (texts, { repository, format }) =>
    pipeThrough(
      await openvinoCommand("predict", repository, format),
      { texts, top: TOP_TOKENS },
      NO_TELEMETRY,
    ),
};

export async function quality({ model, repository }, formats, threads, isChosen) {
  const texts = await referenceTexts(await model("F32"));
  const prompts = texts.map(({ tokens }) => tokens);
  const lines = [
    `KL from F32 over ${texts.flatMap((text) => text.predictions).length} tokens of ${repository}:`,
  ];
  for (const format of formats) {
    const setting = { model: await model(format), repository, format, threads };
    const figures = [];
    for (const [name, predict] of Object.entries(PREDICTORS)) {
      if (name !== "Plateau" && !isChosen(name)) continue;
      figures.push(`${name} ${meanDivergence(texts, await predict(prompts, setting)).toPrecision(3)}`);
    }
    lines.push(`${format}: ${figures.join(", ")}.`);
  }
  return lines.join("\n");
}
