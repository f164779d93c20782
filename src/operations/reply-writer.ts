// Reads the engine's events into choices. The writers of chat and text replies give those their shapes.
import { randomUUID } from "node:crypto";
import type { EngineJob, FinishReason, Probe, Progress, Scores } from "../addon/wire.js";
import type { Confidence, PromptLogprobs, ReplyChunk, ReplyHead, Usage } from "../protocol/reply.js";
import type { ReplyDelta, ReplyParser } from "../tools/reply-parser.js";
import type { Structure } from "../tools/structured-output.js";
import { ConfidenceScorer } from "./confidence.js";
import { type Position, positionsOf, promptLogprobs } from "./logprobs.js";
import type { WorkContext, Writer } from "./operation.js";
import type { SamplingBody } from "./sampling-checks.js";

export type ReplySettings = WorkContext & {
  jobs: EngineJob[];
  structure: Structure;
};

export interface Choice<Logprobs> {
  job: number;
  /** Its place in the reply, where each prompt's `n` choices lie together. */
  index: number;
  parser: ReplyParser;
  /** SentencePiece starts a fresh text with a space that is no part of it. False once the text has begun. */
  dropsSpace: boolean;
  reasoning: string;
  content: string;
  finish: FinishReason | null;
  /** In the shape of the reply. Null unless the body asks for them. */
  logprobs: Logprobs | null;
}

interface ReplyFormat<Chunk extends ReplyChunk> {
  idPrefix: string;
  chunkKind: Chunk["object"];
  /** False if an answer continues its prompt, so that its first space counts. */
  isFreshText: boolean;
}

/** Builds one reply from the events of its jobs. A stream's chunks are the same pieces, sent on as they come. */
export abstract class ReplyWriter<Body extends SamplingBody, Chunk extends ReplyChunk, Reply, Logprobs>
  implements Writer<Reply>
{
  protected readonly head: ReplyHead;
  protected readonly streams: boolean;
  protected readonly choices: Choice<Logprobs>[] = [];
  readonly #choicesPerJob: number;
  readonly #promptScores: Scores[][];
  /** One for each job, if the body asks for confidence. */
  readonly #scorers: ConfidenceScorer[];
  #completionTokens = 0;

  constructor(
    protected readonly body: Body,
    protected readonly settings: ReplySettings,
    private readonly format: ReplyFormat<Chunk>,
  ) {
    this.head = {
      id: `${format.idPrefix}-${randomUUID().replaceAll("-", "")}`,
      created: Math.floor(Date.now() / 1000),
      model: settings.model,
      system_fingerprint: settings.fingerprint,
    };
    this.streams = body.stream === true && settings.onChunk !== undefined;
    this.#choicesPerJob = body.n ?? 1;
    this.#promptScores = settings.jobs.map(() => []);
    this.#scorers = body.confidence
      ? settings.jobs.map((job) => new ConfidenceScorer(body, job, settings))
      : [];
  }

  addPromptScores(job: number, scores: Scores): void {
    this.#promptScores[job]?.push(scores);
  }

  addProgress(job: number, progress: Progress): void {
    this.#completionTokens += progress.tokens.length;
    this.#scorers[job]?.addProgress(progress);
    const index = job * this.#choicesPerJob + progress.choice;
    const lead = this.choices[index] ? "" : this.begin(this.#addChoice(job, index));
    const choice = this.choices[index] as Choice<Logprobs>;
    const { reasoning, content: run, toolCalls } = choice.parser.read(progress);
    const content = lead + (choice.dropsSpace ? run.replace(/^ /, "") : run);
    if (run !== "") choice.dropsSpace = false;
    choice.reasoning += reasoning;
    choice.content += content;
    choice.finish = progress.finish;
    this.write(choice, { reasoning, content, toolCalls }, progress);
  }

  async probesOf(job: number): Promise<Probe[]> {
    const own = this.choices.slice(job * this.#choicesPerJob, (job + 1) * this.#choicesPerJob);
    return (await this.#scorers[job]?.probes(own.map(({ content }) => content))) ?? [];
  }

  addMeasures(job: number, logprobs: Float32Array): void {
    this.#scorers[job]?.addLogprobs(logprobs);
  }

  finish(cachedTokens: number): Reply {
    const promptTokens = this.settings.jobs.reduce((sum, job) => sum + job.prompt.length, 0);
    const reasoning_tokens = this.choices.reduce((sum, { parser }) => sum + parser.reasoningTokens, 0);
    const usage = {
      prompt_tokens: promptTokens,
      completion_tokens: this.#completionTokens,
      total_tokens: promptTokens + this.#completionTokens,
      prompt_tokens_details: { cached_tokens: cachedTokens },
      ...(this.settings.structure.thinks && { completion_tokens_details: { reasoning_tokens } }),
    };
    if (this.streams && this.body.stream_options?.include_usage) this.send([], usage);
    return this.reply(usage);
  }

  /** Before a choice's first progress. Gives the text that the choice starts with. */
  protected abstract begin(choice: Choice<Logprobs>): string;

  /** Adds the progress's logprobs to the choice, and sends a stream its chunks. The choice already has `delta`. */
  protected abstract write(choice: Choice<Logprobs>, delta: ReplyDelta, progress: Progress): void;

  protected abstract reply(usage: Usage): Reply;

  protected confidenceField({ job, index }: Choice<Logprobs>): { confidence?: Confidence } {
    const scorer = this.#scorers[job];
    return scorer ? { confidence: scorer.of(index % this.#choicesPerJob) } : {};
  }

  protected send(choices: Chunk["choices"], usage: Usage | null = null): void {
    const chunk = { ...this.head, object: this.format.chunkKind, choices } as Chunk;
    if (this.body.stream_options?.include_usage) chunk.usage = usage;
    this.settings.onChunk?.(chunk);
  }

  protected promptOf(job: number): Int32Array {
    return (this.settings.jobs[job] as EngineJob).prompt;
  }

  /** From the prompt's second token on. */
  protected promptPositions(job: number, alternatives: number): Iterable<Position> {
    return positionsOf(this.promptOf(job).subarray(1), this.#promptScores[job] ?? [], alternatives);
  }

  protected promptLogprobsField(job: number): { prompt_logprobs?: PromptLogprobs } {
    const alternatives = this.body.prompt_logprobs;
    if (alternatives == null) return {};
    return {
      prompt_logprobs: promptLogprobs(this.settings.vocabulary, this.promptPositions(job, alternatives)),
    };
  }

  #addChoice(job: number, index: number): Choice<Logprobs> {
    const { structure, facts } = this.settings;
    const dropsSpace = facts.addsSpacePrefix && this.format.isFreshText;
    const unwritten = { reasoning: "", content: "", finish: null, logprobs: null };
    this.choices[index] = { job, index, parser: structure.newParser(), dropsSpace, ...unwritten };
    return this.choices[index];
  }
}
