// A runner whose engine is a child process. When that dies, its jobs run again one at a time to find the cause.

import { EngineGone } from "../../addon/link.js";
import { type OpenOptions, prepareEngine } from "../../engine/setup.js";
import type { EngineOptions } from "../../plan/options.js";
import { PlateauError } from "../../protocol/errors.js";
import type { GenerationRequest } from "../../protocol/request.js";
import { type EngineLog, WARNINGS_TO_STDERR } from "../engine-log.js";
import { type Attempt, CANCELLED, failure, generate, type Milestones, outcomeOf } from "../generate.js";
import type { Outcome, Runner, RunnerStatus, RunOptions, ServedModel } from "../runner.js";
import type { Translator } from "../translator.js";
import { type Company, Turns } from "./engine-lock.js";
import { EngineProcess, type RunningEngine } from "./engine-process.js";

/** One step of a large model on a busy CPU can take a minute. */
export const DEFAULT_HANG_TIMEOUT_MS = 120_000;

/** Node's timers fire at once when they are set for longer. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface SupervisorOptions extends OpenOptions {
  log?: EngineLog;
  /** End the engine process after this long without work. The next job loads it again. */
  idleUnloadMs?: number;
  /** Restart an engine that has work and takes no step for this long. */
  hangTimeoutMs?: number;
}

/** Something that went wrong in the engine, and may have been another job's doing. */
class Accident extends PlateauError {}

function accidentOf({ fate }: RunningEngine, gone: EngineGone): Accident {
  return fate === "hang"
    ? new Accident(500, "engine_hung", "The engine hung on this request, also when it ran alone.")
    : new Accident(
        500,
        "engine_crashed",
        `The engine crashed on this request, also when it ran alone. ${gone.message}`,
      );
}

function isAccident(attempt: Attempt): boolean {
  return (
    attempt.status === "failed" &&
    (attempt.error instanceof Accident || attempt.error.code === "engine_error")
  );
}

export class Supervisor implements Runner {
  readonly #idleTimer: NodeJS.Timeout | undefined;

  private constructor(
    private readonly process: EngineProcess,
    private readonly turns: Turns,
    idleUnloadMs: number | undefined,
  ) {
    if (!idleUnloadMs) return;
    const unload = () => turns.idle && turns.take("alone", () => process.unload());
    this.#idleTimer = setTimeout(unload, Math.min(idleUnloadMs, LONGEST_TIMER_MS)).unref();
  }

  /** Resolves once the model is downloaded, loaded and rehearsed. */
  static async open(engineOptions: EngineOptions, options: SupervisorOptions = {}): Promise<Supervisor> {
    const {
      log = WARNINGS_TO_STDERR,
      hangTimeoutMs = DEFAULT_HANG_TIMEOUT_MS,
      idleUnloadMs,
      signal,
    } = options;
    const setup = await prepareEngine(engineOptions, options);
    const turns = new Turns();
    // Waiting to be alone is the drain: the jobs inside finish, and new ones wait for the next engine.
    const onOverCeiling = (engine: RunningEngine) => void turns.take("alone", () => process.replace(engine));
    const process = await EngineProcess.start(setup, { log, hangTimeoutMs, onOverCeiling }, signal);
    return new Supervisor(process, turns, idleUnloadMs);
  }

  get model(): ServedModel {
    return this.process.model;
  }

  async run(request: GenerationRequest, options: RunOptions = {}): Promise<Outcome> {
    const milestones: Milestones = { submittedAt: Date.now() };
    const work = (translator: Translator) => generate(translator, request, options, milestones);
    let company: Company = "together";
    for (let attempts = 1; ; attempts++) {
      const attempt = (await this.#turn(company, work, options.signal).catch(failure)) ?? CANCELLED;
      const stopped = this.process.closed || options.signal?.aborted;
      if (attempt.status === "failed" && stopped) {
        return outcomeOf({ ...CANCELLED, memory: attempt.memory }, milestones, attempts);
      }
      if (!isAccident(attempt) || company === "alone") return outcomeOf(attempt, milestones, attempts);
      // A job that was only waiting for its lease is no suspect, unless that happens to it twice.
      if (milestones.admittedAt !== undefined || attempts > 1) company = "alone";
      delete milestones.firstTokenAt;
      options.onRestart?.();
    }
  }

  promptTokens(request: GenerationRequest): Promise<Int32Array[]> {
    return this.#call((translator) => translator.promptTokens(request));
  }

  tokenize(text: string, addSpecialTokens: boolean): Promise<number[]> {
    return this.#call((translator) => translator.tokenize(text, addSpecialTokens));
  }

  detokenize(tokens: number[]): Promise<string> {
    return this.#call((translator) => translator.detokenize(tokens));
  }

  status(): RunnerStatus {
    return this.process.status();
  }

  close(): Promise<void> {
    clearTimeout(this.#idleTimer);
    return this.process.close();
  }

  async #call<T>(work: (translator: Translator) => Promise<T>): Promise<T> {
    const retry = (error: unknown) =>
      error instanceof Accident ? this.#turn("alone", work) : Promise.reject(error);
    return (await this.#turn("together", work).catch(retry)) as T;
  }

  #turn<T>(company: Company, work: (translator: Translator) => Promise<T>, signal?: AbortSignal) {
    const use = async () => {
      let engine: RunningEngine | undefined;
      try {
        engine = await this.process.engine(signal);
        return await work(engine.translator);
      } catch (error) {
        throw engine && error instanceof EngineGone ? accidentOf(engine, error) : error;
      } finally {
        if (!this.process.closed) this.#idleTimer?.refresh();
      }
    };
    return this.turns.take(company, use, signal);
  }
}
