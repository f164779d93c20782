// Sessions on an engine process, and jobs in the engine's own terms.
import { vi } from "vitest";
import { openChildLink } from "../../dist/addon/link-child.js";
import { engineJob } from "../../dist/check/jobs.js";
import { Session } from "../../dist/engine/session.js";
import { DEVICE } from "../support/device.js";
import { Dice } from "../support/dice.js";

export const MIB = 2 ** 20;

/** Mesa's software device, which ggml uses only when it is named. Naming it twice makes two devices. */
export const softwareGpus = (count) => ({ GGML_VK_VISIBLE_DEVICES: Array(count).fill(0).join(",") });

export async function openSession({ gpus = 0, ...options }) {
  if (gpus > 0) vi.stubEnv("GGML_VK_VISIBLE_DEVICES", softwareGpus(gpus).GGML_VK_VISIBLE_DEVICES);
  try {
    return await Session.open(await openChildLink(), {
      device: gpus > 0 ? "vulkan" : DEVICE,
      threads: 1,
      ...options,
    });
  } finally {
    vi.unstubAllEnvs();
  }
}

export function randomTokens(seed, length) {
  const dice = new Dice(seed);
  return Array.from({ length }, () => dice.int(0, 499));
}

/** The job's end, with each choice's tokens and the prompt's logprobs. */
export async function runJob(session, prompt, fields, { signal, onProgress } = {}) {
  const job = engineJob(prompt, fields);
  const answers = Array.from({ length: job.choices }, () => []);
  const scores = [];
  const end = await session.submit(job, {
    signal,
    onPromptScores: ({ logprobs }) => scores.push(...logprobs),
    onProgress({ choice, tokens }) {
      answers[choice].push(...tokens);
      onProgress?.();
    },
  });
  return { ...end, answers, scores };
}
