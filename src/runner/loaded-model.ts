// One model in one engine. The library's Engine, the supervisor, a dry run and `plateau plan` all open it here.
import { EngineGone, type Link } from "../addon/link.js";
import { openChildLink } from "../addon/link-child.js";
import type { EngineJob } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { type EngineSetup, type OpenOptions, prepareEngine } from "../engine/setup.js";
import { cacheKeyOf, KEEP_ASKED_MS } from "../operations/cache-key.js";
import { QuestionSets } from "../operations/questions/question-sets.js";
import { operationOf, taskOf } from "../operations/registry.js";
import type { EngineOptions } from "../plan/options.js";
import { REQUEST_BYTES } from "../plan/planner.js";
import { EmbeddingPrompter } from "../prompt/embedding-prompter.js";
import { Prompter } from "../prompt/prompter.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { DEFAULT_OWNER, DEFAULT_PRIORITY } from "../protocol/job.js";
import { MOST_ANSWER_TEXT_BYTES, MOST_ANSWER_TOKENS } from "../protocol/limits.js";
import { type Plan, plannedBytes } from "../protocol/plan.js";
import type { AnyChunk } from "../protocol/reply.js";
import type { InferenceRequest } from "../protocol/request.js";
import { quote } from "../protocol/request-check.js";
import { wrongTask } from "../protocol/task.js";
import { formatBytes } from "../protocol/units.js";
import { ByteBudget } from "../system/byte-budget.js";
import { type AttemptOptions, failure, runAttempt } from "./attempt.js";
import { openFiles } from "./open-files.js";
import { openSession, type PlannedSession, type SessionOpening } from "./open-session.js";
import type { Attempt, RunOptions, ServedModel } from "./runner.js";

export class LoadedModel {
  readonly model: ServedModel;
  /** What the engine keeps of its jobs outside their arenas. */
  readonly promptBudget = new ByteBudget(REQUEST_BYTES);
  readonly #prompter: Prompter;
  readonly #embeddingPrompter: EmbeddingPrompter;
  readonly #questionSets = new QuestionSets();

  /** `depth` "plan" reads no weights. A failure closes the link. */
  static async open(link: Link, setup: EngineSetup, depth: "plan" | "load", opening: SessionOpening) {
    return LoadedModel.over(await openSession(link, setup.session, depth, opening), setup);
  }

  /** A failure closes the session. */
  static async over({ session, plan }: PlannedSession, setup: EngineSetup) {
    try {
      return new LoadedModel(session, setup, plan);
    } catch (error) {
      await session.close();
      throw error;
    }
  }

  private constructor(
    readonly session: Session,
    private readonly setup: EngineSetup,
    readonly plan: Plan,
  ) {
    const { name, adapters, fingerprints, defaultMaxTokens } = setup;
    const { slots, context, kv_tokens: kvTokens } = plan;
    this.#prompter = new Prompter(session, setup, context);
    const { bosToken, eosToken } = this.#prompter;
    this.model = {
      name,
      task: session.facts.task,
      sees: Boolean(session.facts.vision),
      vectorWidth: Math.min(session.facts.vectorWidth, session.embeddingRules.dimensions),
      adapters,
      fingerprints,
      slots,
      context,
      kvTokens,
      defaultMaxTokens,
      bosToken,
      eosToken,
    };
    this.#embeddingPrompter = new EmbeddingPrompter(session, setup.chatTemplate, context);
  }

  /** Rejects only with EngineGone. */
  async attempt(request: InferenceRequest, options: AttemptOptions): Promise<Attempt> {
    try {
      const prepared = await this.#prepare(request, options);
      await this.#markPrefixes(prepared.jobs, request, options);
      return await runAttempt(this, prepared, options);
    } catch (error) {
      if (error instanceof EngineGone) throw error;
      return failure(error);
    }
  }

  async promptTokens(
    request: InferenceRequest,
    { files }: Pick<RunOptions, "files"> = {},
  ): Promise<Int32Array[]> {
    const { jobs, ownJobs } = await this.#prepare(request, { files });
    return jobs.slice(0, ownJobs).map((job) => job.prompt);
  }

  async tokenize(text: string, addSpecial: boolean): Promise<number[]> {
    const limit = MOST_ANSWER_TOKENS;
    const tokens = await this.session.tokenize(this.#prompter.textParts(text), { addSpecial, limit });
    if (tokens.length <= limit) return Array.from(tokens);
    const message = `The text has over ${limit} tokens, which is the limit. Send it in parts.`;
    throw badRequest("answer_too_large", message, "prompt");
  }

  async detokenize(tokens: number[]): Promise<string> {
    const bytes = this.session.vocabulary.spelledBytes(this.#prompter.checkTokens(tokens, "tokens"));
    if (bytes <= MOST_ANSWER_TEXT_BYTES) return this.session.detokenize(tokens);
    const message = `The tokens spell ${formatBytes(bytes)}, over the limit of ${formatBytes(MOST_ANSWER_TEXT_BYTES)}. Send them in parts.`;
    throw badRequest("answer_too_large", message, "tokens");
  }

  close(): Promise<void> {
    return this.session.close();
  }

  /** Tells the engine what to keep of these jobs for later ones. */
  async #markPrefixes(
    jobs: EngineJob[],
    request: InferenceRequest,
    { prefixScope, jobId, files }: RunOptions,
  ): Promise<void> {
    const askedMs = cacheKeyOf(request, jobId !== undefined) === undefined ? 0 : KEEP_ASKED_MS;
    // Were a batch's rows all kept, they would push out every conversation.
    for (const job of jobs) job.keepMs = Math.max(askedMs, prefixScope ? 0 : this.setup.keepMs);
    prefixScope?.add(jobs, this.session);
    if (plannedBytes(this.plan, "state_bytes") > 0)
      await prefixScope?.foreseeForks(jobs, (last) => this.promptTokens(last, { files }));
  }

  async #prepare(
    { url, body }: InferenceRequest,
    { owner = DEFAULT_OWNER, priority = DEFAULT_PRIORITY, onChunk, jobId, files, signal }: RunOptions,
  ) {
    const model = body.model ?? this.model.name;
    const adapter = this.#adapterNamed(model);
    if (taskOf(url) !== this.model.task) throw wrongTask(model, this.model.task, taskOf(url));
    const operation = operationOf(url);
    const opening = { session: this.session, limits: this.setup.limits, model, owner, files, signal };
    return operation.prepare(body, {
      files: await openFiles(operation.filesOf?.(body) ?? [], opening),
      prompter: this.#prompter,
      embeddingPrompter: this.#embeddingPrompter,
      embeddingRules: this.session.embeddingRules,
      questionSets: this.#questionSets,
      limits: this.setup.limits,
      facts: this.session.facts,
      vocabulary: this.session.vocabulary,
      plan: this.plan,
      samplingDefaults: this.session.samplingDefaults,
      defaultMaxTokens: this.model.defaultMaxTokens,
      model,
      fingerprint: String(this.model.fingerprints[model]),
      adapter,
      jobId,
      owner,
      priority,
      onChunk: onChunk as RunOptions<AnyChunk>["onChunk"],
    });
  }

  #adapterNamed(model: string): number | null {
    const { name, adapters } = this.model;
    if (model === name) return null;
    if (adapters.includes(model)) return adapters.indexOf(model);
    const message = `The model ${quote(model)} is not served here. Use ${[name, ...adapters].map(quote).join(" or ")}.`;
    throw new PlateauError(404, "model_not_found", message, "model");
  }
}

/** The tokenizer, the template, the checks and an estimated plan. It can run nothing. */
export async function openWithoutWeights(
  options: EngineOptions,
  open: OpenOptions = {},
): Promise<Omit<LoadedModel, "attempt">> {
  return LoadedModel.open(await openChildLink(), await prepareEngine(options, open), "plan", open);
}
