// From a request and its prompts to the engine's jobs: one for each prompt, each known to fit the plan.
import type { EngineJob, Sampling } from "../addon/wire.js";
import { badRequest } from "../protocol/errors.js";
import type { Plan } from "../protocol/plan.js";
import { CHAT_URL, type GenerationRequest, stopStringsOf } from "../protocol/request.js";

type Body = GenerationRequest["body"];

export interface Capacity {
  plan: Plan;
  defaultMaxTokens: number;
  encoderDecoder: boolean;
}

/** The fields of a job that the request's body does not give. */
export type Placement = Pick<EngineJob, "adapter" | "grammar" | "priority">;

/** A reply is built whole in the worker's heap, where a score and its JSON take up to 600 bytes. */
export const MAX_REPLY_SCORES = 2 ** 18;
export const MAX_REPLY_TOKENS = 4_000_000;

/** Below this, dividing logits by it overflows. */
const LEAST_TEMPERATURE = 1e-5;

function samplingOf(body: Body): Sampling {
  // As in transformers, beams are greedy unless sampling is asked for.
  const temperature = body.temperature ?? ((body.num_beams ?? 1) > 1 ? 0 : 1);
  return {
    temperature: temperature < LEAST_TEMPERATURE ? 0 : temperature,
    topK: Math.max(0, body.top_k ?? 0),
    topP: body.top_p ?? 1,
    minP: body.min_p ?? 0,
    repetitionPenalty: body.repetition_penalty ?? 1,
    presencePenalty: body.presence_penalty ?? 0,
    frequencyPenalty: body.frequency_penalty ?? 0,
    logitBias: Object.entries(body.logit_bias ?? {}).map(([token, bias]) => [Number(token), bias]),
    seed:
      body.seed == null ? Math.floor(Math.random() * 2 ** 53) : Number(BigInt.asUintN(53, BigInt(body.seed))),
    ignoreEos: body.ignore_eos ?? false,
  };
}

function scoringOf({ url, body }: GenerationRequest): Pick<EngineJob, "logprobs" | "promptLogprobs"> {
  const promptLogprobs = body.prompt_logprobs ?? null;
  if (url === CHAT_URL) return { logprobs: body.logprobs ? (body.top_logprobs ?? 0) : null, promptLogprobs };
  const logprobs = body.logprobs ?? null;
  if (!body.echo || logprobs === null) return { logprobs, promptLogprobs };
  return { logprobs, promptLogprobs: Math.max(logprobs, promptLogprobs ?? 0) };
}

const echoes = ({ url, body }: GenerationRequest) => url !== CHAT_URL && body.echo === true;

function sequencesOf(body: Body, { slots }: Plan): number {
  const [param, sequences] =
    (body.num_beams ?? 1) > 1 ? ["num_beams", body.num_beams ?? 1] : ["n", body.n ?? 1];
  if (sequences <= slots) return sequences;
  const message = `${param} is ${sequences}, but there are ${slots} slots. Lower it, or raise --slots.`;
  throw badRequest("slots_exceeded", message, param);
}

function maxTokensFor(request: GenerationRequest, promptTokens: number, capacity: Capacity): number {
  const { body } = request;
  const { context, kv_tokens: pool } = capacity.plan;
  const sequences = sequencesOf(body, capacity.plan);
  // An encoder's prompt takes no KV, and leaves the whole context to the answer.
  const promptCells = capacity.encoderDecoder ? 1 : promptTokens;
  const contextLeft = capacity.encoderDecoder ? context : context - promptTokens;
  const poolLeft = Math.floor((pool - promptCells) / sequences);
  const given = body.max_tokens ?? body.max_completion_tokens;
  const maxTokens = given ?? Math.max(1, Math.min(capacity.defaultMaxTokens, contextLeft, poolLeft));

  if (promptTokens > context || maxTokens > contextLeft) {
    const answer = given == null ? "the answer needs at least 1" : `max_tokens is ${given}`;
    const message =
      `The prompt has ${promptTokens} tokens and ${answer}, but the context holds ${context}. ` +
      "Shorten either, or raise --context.";
    const promptParam = request.url === CHAT_URL ? "messages" : "prompt";
    throw badRequest("context_length_exceeded", message, promptTokens < context ? "max_tokens" : promptParam);
  }
  if (maxTokens > poolLeft) {
    const message =
      `The job could need ${promptCells + sequences * maxTokens} KV tokens (${promptCells} + ${sequences} x ` +
      `${maxTokens}), but the pool has ${pool}. Lower max_tokens, n or num_beams, or raise --kv-tokens.`;
    throw badRequest("kv_pool_exceeded", message, "max_tokens");
  }
  return maxTokens;
}

function checkReplySize(request: GenerationRequest, jobs: EngineJob[]): void {
  const scoresEach = (alternatives: number | null) => (alternatives === null ? 0 : 1 + alternatives);
  const most = { tokens: 0, logprobs: 0 };
  for (const { prompt, maxTokens, choices, logprobs } of jobs) {
    const tokens = choices * (maxTokens + (echoes(request) ? prompt.length : 0));
    most.tokens += tokens;
    most.logprobs += tokens * scoresEach(logprobs);
    most.logprobs += choices * prompt.length * scoresEach(request.body.prompt_logprobs ?? null);
  }
  const [unit, limit] =
    most.logprobs > MAX_REPLY_SCORES
      ? (["logprobs", MAX_REPLY_SCORES] as const)
      : (["tokens", MAX_REPLY_TOKENS] as const);
  if (most[unit] <= limit) return;
  const message =
    `The reply could hold ${most[unit]} ${unit}, over the limit of ${limit}. ` +
    "Lower max_tokens, n or the number of alternatives, or send fewer prompts at once.";
  throw badRequest("reply_too_large", message);
}

/** Throws a 400, with the numbers, for a request that could never run. */
export function engineJobsOf(
  request: GenerationRequest,
  prompts: Int32Array[],
  capacity: Capacity,
  placement: Placement,
): EngineJob[] {
  const { body } = request;
  if (capacity.encoderDecoder && (echoes(request) || body.prompt_logprobs != null)) {
    const param = echoes(request) ? "echo" : "prompt_logprobs";
    throw badRequest("unsupported_field", `${param} cannot be used with an encoder-decoder model.`, param);
  }
  const jobs = prompts.map((prompt) => ({
    prompt,
    maxTokens: maxTokensFor(request, prompt.length, capacity),
    choices: body.n ?? 1,
    beams: body.num_beams ?? 1,
    lengthPenalty: body.length_penalty ?? 1,
    sampling: samplingOf(body),
    stop: stopStringsOf(body),
    stream: body.stream ?? false,
    ...scoringOf(request),
    ...placement,
  }));
  checkReplySize(request, jobs);
  return jobs;
}
