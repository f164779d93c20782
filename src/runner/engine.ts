// The library's engine: one model, loaded in the caller's own process.

import { EngineGone } from "../addon/link.js";
import { openLocalLink } from "../addon/link-local.js";
import type { EngineStats } from "../addon/wire.js";
import { type OpenOptions, prepareEngine } from "../engine/setup.js";
import type { EngineOptions } from "../plan/options.js";
import { PlateauError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { Plan } from "../protocol/plan.js";
import type { Receipt } from "../protocol/receipt.js";
import type { ChatReply, CompletionReply, Reply } from "../protocol/reply.js";
import { CHAT_URL, COMPLETION_URL, type GenerationRequest, parseRequest } from "../protocol/request.js";
import type { ChatBody, CompletionBody } from "../protocol/request-schema.js";
import { readProcessMemory } from "../system/process-memory.js";
import { WARNINGS_TO_STDERR } from "./engine-log.js";
import { openTranslator } from "./engine-open.js";
import { CANCELLED, failure, generate, type Milestones, outcomeOf } from "./generate.js";
import type { Outcome, Runner, RunnerStatus, RunOptions, ServedModel } from "./runner.js";
import type { Translator } from "./translator.js";

const STATS_INTERVAL_MS = 1000;

const closedError = () => new PlateauError(503, "engine_closed", "The engine has been closed.");

/**
 * Calls that overlap are batched together. A fault in llama.cpp or a driver ends the process that it is in,
 * so a service should use a worker, which keeps its engine in a child.
 */
export class Engine implements Runner {
  readonly model: ServedModel;
  readonly #plan: Plan;
  readonly #device: string;
  readonly #limits: Limits;
  readonly #timer: NodeJS.Timeout;
  #translator: Translator | null;
  #stats: EngineStats | null = null;
  #running = 0;
  #closing: Promise<void> | undefined;

  private constructor(translator: Translator, limits: Limits) {
    this.#translator = translator;
    this.model = translator.model;
    this.#plan = translator.plan;
    this.#device = translator.session.device;
    this.#limits = limits;
    this.#timer = setInterval(() => this.#running > 0 && this.#readStats(), STATS_INTERVAL_MS).unref();
  }

  /** Resolves once the model is downloaded, loaded and rehearsed. */
  static async open(options: EngineOptions, open: OpenOptions = {}): Promise<Engine> {
    const setup = await prepareEngine(options, open);
    const link = await openLocalLink();
    const translator = await openTranslator(link, setup, "load", { log: WARNINGS_TO_STDERR, ...open });
    const engine = new Engine(translator, setup.limits);
    await engine.#readStats();
    return engine;
  }

  /** Takes the body of POST /v1/chat/completions. Throws a PlateauError, or the reason of an aborted signal. */
  chat(body: ChatBody, options?: RunOptions): Promise<ChatReply & { memory: Receipt }> {
    return this.#reply({ url: CHAT_URL, body }, options);
  }

  /** Takes the body of POST /v1/completions. Throws as `chat` does. */
  complete(body: CompletionBody, options?: RunOptions): Promise<CompletionReply & { memory: Receipt }> {
    return this.#reply({ url: COMPLETION_URL, body }, options);
  }

  async run(request: GenerationRequest, options: RunOptions = {}): Promise<Outcome> {
    const milestones: Milestones = { submittedAt: Date.now() };
    this.#running++;
    const attempt = await this.#use((translator) =>
      generate(translator, this.#check(request), options, milestones),
    ).catch((error) => (this.#closing ? CANCELLED : failure(error)));
    const outcome = outcomeOf(attempt, milestones, 1);
    if (--this.#running === 0) await this.#readStats();
    return outcome;
  }

  promptTokens(request: GenerationRequest): Promise<Int32Array[]> {
    return this.#use((translator) => translator.promptTokens(this.#check(request)));
  }

  tokenize(text: string, addSpecialTokens = true): Promise<number[]> {
    return this.#use((translator) => translator.tokenize(text, addSpecialTokens));
  }

  detokenize(tokens: number[]): Promise<string> {
    return this.#use((translator) => translator.detokenize(tokens));
  }

  /** The memory figures are those of the whole process. */
  status(): RunnerStatus {
    const memory = this.#translator && readProcessMemory(process.pid);
    return {
      state: this.#translator ? "ready" : "closed",
      device: this.#device,
      enginePid: this.#translator && process.pid,
      plan: this.#plan,
      rssAnonBytes: memory?.rssAnonBytes ?? 0,
      rssBytes: memory?.rssBytes ?? 0,
      stats: this.#translator && this.#stats,
      restarts: { crash: 0, hang: 0, ceiling: 0 },
    };
  }

  /** Cancels what is running. The engine's memory is back with the system by the time this resolves. */
  async close(): Promise<void> {
    clearInterval(this.#timer);
    this.#closing ??= this.#translator?.session.close();
    this.#translator = null;
    await this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** A library caller's types prove nothing. */
  #check({ url, body }: GenerationRequest): GenerationRequest {
    return parseRequest(url, body, this.#limits);
  }

  async #use<T>(action: (translator: Translator) => Promise<T>): Promise<T> {
    if (!this.#translator) throw closedError();
    try {
      return await action(this.#translator);
    } catch (error) {
      throw error instanceof EngineGone ? closedError() : error;
    }
  }

  async #reply<R extends Reply>(
    request: GenerationRequest,
    options?: RunOptions,
  ): Promise<R & { memory: Receipt }> {
    const outcome = await this.run(request, options);
    if (outcome.status === "completed") return { ...(outcome.result as R), memory: outcome.memory };
    if (outcome.status === "failed") throw outcome.error;
    throw options?.signal?.aborted ? options.signal.reason : closedError();
  }

  async #readStats(): Promise<void> {
    this.#stats = await this.#use(({ session }) => session.stats()).catch(() => null);
  }
}
