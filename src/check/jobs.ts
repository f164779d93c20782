// Seeded jobs in the engine's own terms, and a way to run one to its end.
import type { EngineJob, JobEnd, Progress, Sampling, Scores, TokenId } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { randomBytes } from "./models/weights.js";

export type JobFields = Partial<Omit<EngineJob, "prompt" | "sampling">> & { sampling?: Partial<Sampling> };

export interface JobResult {
  /** The first choice's tokens. */
  answer: TokenId[];
  /** Those of the prompt, and then those of the answer, as far as the job asked for them. */
  logprobs: number[];
  /** An embedding model's result. Otherwise empty. */
  vector: number[];
  end: JobEnd;
}

const GREEDY: Sampling = {
  temperature: 0,
  topK: 0,
  topP: 1,
  minP: 0,
  repetitionPenalty: 1,
  presencePenalty: 0,
  frequencyPenalty: 0,
  logitBias: [],
  seed: 1,
  ignoreEos: true,
};

const DEFAULTS: Omit<EngineJob, "prompt" | "sampling"> = {
  maxTokens: 8,
  choices: 1,
  beams: 1,
  lengthPenalty: 1,
  stop: [],
  logprobs: null,
  promptLogprobs: null,
  grammar: null,
  adapter: null,
  owner: "",
  priority: 0,
  stream: false,
};

/** In a generated vocabulary, the first 256 tokens are the bytes. */
export function randomPrompt(name: string, length: number): TokenId[] {
  return [...randomBytes(1, name, length)];
}

/** Greedy and deaf to end tokens, unless the fields say otherwise. */
export function engineJob(prompt: TokenId[], { sampling, ...fields }: JobFields = {}): EngineJob {
  return { ...DEFAULTS, ...fields, prompt: Int32Array.from(prompt), sampling: { ...GREEDY, ...sampling } };
}

/** Throws if the engine fails or refuses the job. */
export async function runJob(
  session: Session,
  prompt: TokenId[],
  fields: JobFields,
  hooks: {
    signal?: AbortSignal;
    onProgress?(progress: Progress): void;
    onPromptScores?(scores: Scores): void;
  } = {},
): Promise<JobResult> {
  const answer: TokenId[] = [];
  const logprobs: number[] = [];
  const vector: number[] = [];
  const end = await session.submit(engineJob(prompt, fields), {
    signal: hooks.signal,
    onPromptScores(scores) {
      hooks.onPromptScores?.(scores);
      logprobs.push(...scores.logprobs);
    },
    onMeasures: (values) => vector.push(...values),
    onProgress(progress) {
      hooks.onProgress?.(progress);
      if (progress.choice > 0) return;
      answer.push(...progress.tokens);
      logprobs.push(...(progress.scores?.logprobs ?? []));
    },
  });
  if (end.ending === "failed" || end.ending === "refused")
    throw new Error(`A job ${end.ending}: ${end.message}`);
  return { answer, logprobs, vector, end };
}
