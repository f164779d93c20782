// A runner whose engine is a child process, so that a crash or a hang of the engine costs only a restart.
import { EngineGone } from "../../addon/link.js";
import { type EngineSetup, type OpenOptions, prepareEngine } from "../../engine/setup.js";
import type { EngineOptions } from "../../plan/options.js";
import type { InferenceRequest } from "../../protocol/request.js";
import { type EngineLog, WARNINGS_TO_STDERR } from "../engine-log.js";
import { EngineFault, EngineLock, engineClosed, runIsolatingFaults } from "../isolation.js";
import type { LoadedModel } from "../loaded-model.js";
import type { Outcome, Runner, RunnerStatus, RunOptions, ServedModel } from "../runner.js";
import { EngineProcess, type RunningEngine } from "./engine-process.js";
import type { Residency, ResidencyHandle } from "./residency.js";

/** One step of a large model on a busy CPU can take a minute. */
export const DEFAULT_HANG_TIMEOUT_MS = 120_000;
/** Enough to read 60 GB of weights at 100 MB/s. */
export const DEFAULT_LOAD_TIMEOUT_MS = 600_000;

export interface SupervisorOptions extends OpenOptions {
  log?: EngineLog;
  /** End the engine process after this long without work. The next job loads it again. */
  idleUnloadMs?: number;
  /** Restart an engine that has work and takes no step for this long. */
  hangTimeoutMs?: number;
  /** Give up on a load that takes this long. A download or an import does not count. */
  loadTimeoutMs?: number;
  /** Shared by the models of one worker. */
  residency?: Residency;
}

function faultOf({ endCause }: RunningEngine, gone: EngineGone): EngineFault {
  const when = "on this request, also when it ran alone.";
  if (endCause === "hang") return new EngineFault(500, "engine_hung", `The engine hung ${when}`);
  return new EngineFault(500, "engine_crashed", `The engine crashed ${when} ${gone.message}`);
}

export class Supervisor implements Runner {
  readonly lock = new EngineLock();
  readonly #process: EngineProcess;
  readonly #residency: ResidencyHandle | undefined;
  #idleTimer: NodeJS.Timeout | undefined;

  private constructor(setup: EngineSetup, options: SupervisorOptions) {
    this.#residency = options.residency?.join({
      bytes: setup.session.allowanceBytes ?? [],
      loadMs: () => this.#process.loadMs,
      unload: () => this.#process.unload("swap"),
    });
    this.#process = new EngineProcess(setup, {
      log: options.log ?? WARNINGS_TO_STDERR,
      hangTimeoutMs: options.hangTimeoutMs ?? DEFAULT_HANG_TIMEOUT_MS,
      loadTimeoutMs: options.loadTimeoutMs ?? DEFAULT_LOAD_TIMEOUT_MS,
      mayLoad: () => this.#residency?.mayLoad() ?? true,
      onReady: () => this.#idleTimer?.refresh(),
      // Waiting for the exclusive lock drains the engine: the jobs inside finish, and new ones wait for the next engine.
      onOverCeiling: (engine) => this.lock.take("exclusive", () => this.#process.end(engine, "ceiling")),
    });
  }

  /** Resolves once the model is downloaded, loaded and rehearsed. */
  static async open(engineOptions: EngineOptions, options: SupervisorOptions = {}): Promise<Supervisor> {
    return Supervisor.start(await prepareEngine(engineOptions, options), options);
  }

  static async start(setup: EngineSetup, options: SupervisorOptions): Promise<Supervisor> {
    const supervisor = new Supervisor(setup, options);
    using _resident = await supervisor.#residency?.use(options.signal);
    await supervisor.#process.start(options.signal);
    if (options.idleUnloadMs)
      supervisor.#idleTimer = setTimeout(() => supervisor.#unloadIfIdle(), options.idleUnloadMs).unref();
    return supervisor;
  }

  get model(): ServedModel {
    return this.#process.model;
  }

  run(request: InferenceRequest, options: RunOptions = {}): Promise<Outcome> {
    return runIsolatingFaults(this.lock, request, options, (attempt) =>
      this.#withEngine((loaded) => loaded.attempt(request, attempt), options.signal),
    );
  }

  tokenize(text: string, addSpecialTokens: boolean): Promise<number[]> {
    return this.#call((loaded) => loaded.tokenize(text, addSpecialTokens));
  }

  detokenize(tokens: number[]): Promise<string> {
    return this.#call((loaded) => loaded.detokenize(tokens));
  }

  status(): RunnerStatus {
    return this.#process.status();
  }

  close(): Promise<void> {
    clearTimeout(this.#idleTimer);
    return this.#process.close();
  }

  #unloadIfIdle(): void {
    if (this.lock.idle) void this.lock.take("exclusive", () => this.#process.unload());
    else this.#idleTimer?.refresh();
  }

  async #call<T>(work: (loaded: LoadedModel) => Promise<T>): Promise<T> {
    const run = () => this.#withEngine(work);
    const retryAlone = (error: unknown) =>
      error instanceof EngineFault ? this.lock.take("exclusive", run) : Promise.reject(error);
    return (await this.lock.take("shared", run).catch(retryAlone)) as T;
  }

  /**
   * The caller has the lock already. In the other order, work that kept this model resident could wait for a suspect's
   * lock, while the suspect waited for this model to leave.
   */
  async #withEngine<T>(work: (loaded: LoadedModel) => Promise<T>, signal?: AbortSignal): Promise<T> {
    using _resident = await this.#residency?.use(signal);
    signal?.throwIfAborted();
    let engine: RunningEngine | undefined;
    try {
      engine = await this.#process.engine(signal);
      return await work(engine.loaded);
    } catch (error) {
      if (this.#process.closed) throw engineClosed();
      throw engine && error instanceof EngineGone ? faultOf(engine, error) : error;
    } finally {
      if (!this.#process.closed) this.#idleTimer?.refresh();
    }
  }
}
