// From a request and its prompts to the engine's jobs: one for each prompt, each known to fit the plan.
import { type EngineJob, MOST_PROBES, type Sampling } from "../addon/wire.js";
import { badRequest, contextExceeded } from "../protocol/errors.js";
import type { Plan } from "../protocol/plan.js";
import { maxTokensOf, stopStringsOf } from "../protocol/request.js";
import { probeTokensFor } from "./confidence.js";
import type { ReplyHeap, WorkContext } from "./operation.js";
import type { SamplingBody } from "./sampling-checks.js";

export interface Scoring {
  /** How many alternatives go with each token's logprob; null for no logprobs. */
  alternatives: number | null;
  /** Whether the reply starts with the prompt. */
  echo: boolean;
}

/** What each operation reads from its body in its own way. */
interface OperationFields extends Scoring {
  /** The field that an error about the prompt names. */
  promptField: string;
  grammar: EngineJob["grammar"];
}

/** A reply is built whole in the worker's heap, where a score or a token takes up to this much with its JSON. */
const SCORE_HEAP_BYTES = 600;
const TOKEN_HEAP_BYTES = 40;
/** An event has four typed arrays, and may bring a single token. In those a score takes only its numbers. */
const EVENT_HEAP_BYTES = 1536;
const PACKED_SCORE_BYTES = 8;
/** A job's probes, and the probabilities that they give. */
const CONFIDENCE_HEAP_BYTES = 256 * MOST_PROBES;
/** The largest replies that fit in the worker's plan. */
const MAX_REPLY_SCORES = 2 ** 18;
const MAX_REPLY_TOKENS = 4_000_000;

/** Below this, dividing logits by it overflows. */
const LEAST_TEMPERATURE = 1e-5;

function samplingOf(body: Partial<SamplingBody>, work: WorkContext): Sampling {
  const { vocabulary, samplingDefaults: defaults } = work;
  // As in transformers, beams are greedy unless sampling is asked for.
  const temperature = body.temperature ?? ((body.num_beams ?? 1) > 1 ? 0 : defaults.temperature);
  return {
    temperature: temperature < LEAST_TEMPERATURE ? 0 : temperature,
    topK: Math.max(0, body.top_k ?? defaults.top_k),
    topP: body.top_p ?? defaults.top_p,
    minP: body.min_p ?? defaults.min_p,
    repetitionPenalty: body.repetition_penalty ?? defaults.repetition_penalty,
    presencePenalty: body.presence_penalty ?? 0,
    frequencyPenalty: body.frequency_penalty ?? 0,
    logitBias: Object.entries(body.logit_bias ?? {}).map(([token, bias]) => [Number(token), bias]),
    seed:
      body.seed == null ? Math.floor(Math.random() * 2 ** 53) : Number(BigInt.asUintN(53, BigInt(body.seed))),
    ignoreEos: body.ignore_eos ?? false,
    ...(body.min_tokens && {
      minTokens: body.min_tokens,
      endingTokens: Int32Array.from([...vocabulary.endTokens, ...(body.stop_token_ids ?? [])]),
    }),
  };
}

function promptAlternativesOf(body: SamplingBody, { alternatives, echo }: Scoring): number | null {
  const asked = body.prompt_logprobs ?? null;
  return echo && alternatives !== null ? Math.max(alternatives, asked ?? 0) : asked;
}

function sequencesOf(body: SamplingBody, { slots }: Plan): number {
  const param = (body.num_beams ?? 1) > 1 ? "num_beams" : "n";
  const sequences = body[param] ?? 1;
  if (sequences <= slots) return sequences;
  const message = `${param} is ${sequences}, but there are ${slots} slots. Lower it, or raise --slots.`;
  throw badRequest("slots_exceeded", message, param);
}

function lengthsFor(
  body: SamplingBody,
  promptTokens: number,
  promptField: string,
  work: WorkContext,
): Pick<EngineJob, "maxTokens" | "probeTokens"> {
  const { context, kv_tokens: pool } = work.plan;
  const sequences = sequencesOf(body, work.plan);
  // Probes need at least one cell past the answer.
  const spare = body.confidence ? 1 : 0;
  // An encoder's prompt takes no KV, and leaves the whole context to the answer.
  const promptCells = work.facts.encoderDecoder ? 1 : promptTokens;
  const contextLeft = (work.facts.encoderDecoder ? context : context - promptTokens) - spare;
  const poolLeft = Math.floor((pool - promptCells) / sequences) - spare;
  const given = maxTokensOf(body);
  const maxTokens =
    given ?? Math.max(1, body.min_tokens ?? 0, Math.min(work.defaultMaxTokens, contextLeft, poolLeft));

  if (promptTokens > context || maxTokens > contextLeft) {
    const answer = given == null ? `the answer needs at least ${maxTokens}` : `max_tokens is ${given}`;
    const problem = `The prompt has ${promptTokens} tokens and ${answer}. Shorten either, or raise --context.`;
    throw contextExceeded(context, problem, promptTokens < context ? "max_tokens" : promptField);
  }
  if (maxTokens > poolLeft) {
    const message =
      `The job could need ${promptCells + sequences * (maxTokens + spare)} KV tokens (${promptCells} + ${sequences} x ` +
      `${maxTokens + spare}), but the pool has ${pool}. Lower max_tokens, n or num_beams, or raise --kv-tokens.`;
    throw badRequest("kv_pool_exceeded", message, "max_tokens");
  }
  if (!body.confidence) return { maxTokens };
  return {
    maxTokens,
    probeTokens: Math.min(probeTokensFor(body), spare + Math.min(contextLeft, poolLeft) - maxTokens),
  };
}

/** A job that generates nothing. */
export function promptOnlyJob(prompt: Int32Array, work: WorkContext): EngineJob {
  return {
    prompt,
    maxTokens: 0,
    choices: 1,
    beams: 1,
    lengthPenalty: 1,
    sampling: samplingOf({}, work),
    stop: [],
    stream: false,
    logprobs: null,
    promptLogprobs: null,
    grammar: null,
    adapter: work.adapter,
    owner: work.owner,
    priority: work.priority,
  };
}

function largestReply(jobs: EngineJob[], echo: boolean, promptAlternatives: number | null) {
  const scoresEach = (alternatives: number | null) => (alternatives === null ? 0 : 1 + alternatives);
  const most = { tokens: 0, logprobs: 0, events: 0 };
  for (const { prompt, maxTokens, choices, logprobs } of jobs) {
    const tokens = choices * (maxTokens + (echo ? prompt.length : 0));
    most.tokens += tokens;
    most.events += choices * (maxTokens + 1) + (echo || promptAlternatives !== null ? prompt.length : 0);
    most.logprobs += tokens * scoresEach(logprobs);
    most.logprobs += choices * prompt.length * scoresEach(promptAlternatives);
  }
  return most;
}

function checkReplySize(most: { tokens: number; logprobs: number }): void {
  const unit = most.logprobs > MAX_REPLY_SCORES ? "logprobs" : "tokens";
  const limit = unit === "logprobs" ? MAX_REPLY_SCORES : MAX_REPLY_TOKENS;
  if (most[unit] <= limit) return;
  const message =
    `The reply could hold ${most[unit]} ${unit}, over the limit of ${limit}. ` +
    "Lower max_tokens, n or the number of alternatives, or send fewer prompts at once.";
  throw badRequest("reply_too_large", message);
}

/** Throws a 400, with the numbers, for a request that could never run. */
export function engineJobsOf(
  body: SamplingBody,
  prompts: Int32Array[],
  work: WorkContext,
  fields: OperationFields,
): { jobs: EngineJob[]; heap: ReplyHeap } {
  work.prompter.checkTokens(Object.keys(body.logit_bias ?? {}).map(Number), "logit_bias");
  work.prompter.checkTokens(body.stop_token_ids ?? [], "stop_token_ids");
  if (work.facts.encoderDecoder && (fields.echo || body.prompt_logprobs != null)) {
    const param = fields.echo ? "echo" : "prompt_logprobs";
    throw badRequest("unsupported_field", `${param} cannot be used with an encoder-decoder model.`, param);
  }
  const jobs = prompts.map((prompt) => ({
    prompt,
    ...lengthsFor(body, prompt.length, fields.promptField, work),
    choices: body.n ?? 1,
    beams: body.num_beams ?? 1,
    lengthPenalty: body.length_penalty ?? 1,
    sampling: samplingOf(body, work),
    stop: stopStringsOf(body),
    stopTokens: Int32Array.from(body.stop_token_ids ?? []),
    failsOnLoop: body.fail_on_loop ?? false,
    stream: body.stream ?? false,
    logprobs: fields.alternatives,
    promptLogprobs: promptAlternativesOf(body, fields),
    grammar: fields.grammar,
    adapter: work.adapter,
    owner: work.owner,
    priority: work.priority,
  }));
  const most = largestReply(jobs, fields.echo, body.prompt_logprobs ?? null);
  checkReplySize(most);
  const heap = {
    replyBytes:
      Math.max(most.logprobs * SCORE_HEAP_BYTES, most.tokens * TOKEN_HEAP_BYTES) +
      (body.confidence ? jobs.length * CONFIDENCE_HEAP_BYTES : 0),
    eventBytes:
      body.stream || body.confidence
        ? undefined
        : most.events * EVENT_HEAP_BYTES + most.logprobs * PACKED_SCORE_BYTES,
  };
  return { jobs, heap };
}
