// What the writers of chat and text replies have in common.
import { randomUUID } from "node:crypto";
import type { EngineJob, Probe, Progress, Scores } from "../addon/wire.js";
import type { Confidence, PromptLogprobs, ReplyChunk, ReplyHead, Usage } from "../protocol/reply.js";
import type { Structure } from "../tools/structured-output.js";
import { ConfidenceScorer } from "./confidence.js";
import { type Position, positionsOf, promptLogprobs } from "./logprobs.js";
import type { WorkContext, Writer } from "./operation.js";
import type { SamplingBody } from "./sampling-checks.js";

export type ReplySettings = WorkContext & {
  jobs: EngineJob[];
  structure: Structure;
};

/** Builds one reply from the events of its jobs. A stream's chunks are the same pieces, sent on as they come. */
export abstract class ReplyWriter<Body extends SamplingBody, Chunk extends ReplyChunk, Reply>
  implements Writer<Reply>
{
  protected readonly head: ReplyHead;
  protected readonly streams: boolean;
  readonly #promptScores: Scores[][];
  /** One for each job, if the body asks for confidence. */
  readonly #scorers: ConfidenceScorer[];
  #completionTokens = 0;

  constructor(
    protected readonly body: Body,
    protected readonly settings: ReplySettings,
    idPrefix: string,
    private readonly chunkKind: Chunk["object"],
  ) {
    this.head = {
      id: `${idPrefix}-${randomUUID().replaceAll("-", "")}`,
      created: Math.floor(Date.now() / 1000),
      model: settings.model,
      system_fingerprint: settings.fingerprint,
    };
    this.streams = body.stream === true && settings.onChunk !== undefined;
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
    this.write(job, progress);
  }

  async probesOf(job: number): Promise<Probe[]> {
    return (await this.#scorers[job]?.probes(this.answersOf(job))) ?? [];
  }

  addMeasures(job: number, logprobs: Float32Array): void {
    this.#scorers[job]?.addLogprobs(logprobs);
  }

  finish(cachedTokens: number): Reply {
    const promptTokens = this.settings.jobs.reduce((sum, job) => sum + job.prompt.length, 0);
    const usage = {
      prompt_tokens: promptTokens,
      completion_tokens: this.#completionTokens,
      total_tokens: promptTokens + this.#completionTokens,
      prompt_tokens_details: { cached_tokens: cachedTokens },
      ...this.usageDetails(),
    };
    if (this.streams && this.body.stream_options?.include_usage) this.send([], usage);
    return this.reply(usage);
  }

  protected abstract write(job: number, progress: Progress): void;

  protected abstract reply(usage: Usage): Reply;

  /** The text of each of the job's choices. */
  protected abstract answersOf(job: number): string[];

  protected usageDetails(): Partial<Usage> {
    return {};
  }

  protected confidenceField(job: number, choice: number): { confidence?: Confidence } {
    const scorer = this.#scorers[job];
    return scorer ? { confidence: scorer.of(choice) } : {};
  }

  protected send(choices: Chunk["choices"], usage: Usage | null = null): void {
    const chunk = { ...this.head, object: this.chunkKind, choices } as Chunk;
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
}
