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

/** The job's end, with each choice's tokens and logprobs, the prompt's logprobs, and what it measured. */
export async function runJob(session, prompt, fields, { signal, onProgress, probes } = {}) {
  const job = engineJob(prompt, fields);
  const answers = Array.from({ length: job.choices }, () => []);
  const logprobs = answers.map(() => []);
  const scores = [];
  const measures = [];
  const end = await session.submit(job, {
    signal,
    probes: async () => probes,
    onMeasures: (values) => measures.push(...values),
    onPromptScores: (prompt) => scores.push(...prompt.logprobs),
    onProgress({ choice, tokens, scores }) {
      answers[choice].push(...tokens);
      logprobs[choice].push(...(scores?.logprobs ?? []));
      onProgress?.();
    },
  });
  return { ...end, answers, logprobs, scores, measures };
}
