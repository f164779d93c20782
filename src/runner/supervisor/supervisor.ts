// A runner whose engine is a child process. When that dies, its jobs run again one at a time to find the cause.
import { EngineGone } from "../../addon/link.js";
import { type EngineSetup, type OpenOptions, prepareEngine } from "../../engine/setup.js";
import type { EngineOptions } from "../../plan/options.js";
import { PlateauError } from "../../protocol/errors.js";
import type { InferenceRequest } from "../../protocol/request.js";
import { type Attempt, CANCELLED, failure, type Milestones, outcomeOf } from "../attempt.js";
import { EngineLock, type LockMode } from "../engine-lock.js";
import { type EngineLog, WARNINGS_TO_STDERR } from "../engine-log.js";
import type { LoadedModel } from "../loaded-model.js";
import type { ReplyBudgets } from "../reply-room.js";
import type { Outcome, Runner, RunnerStatus, RunOptions, ServedModel } from "../runner.js";
import { EngineProcess, type RunningEngine } from "./engine-process.js";
import type { Residency, Tenancy } from "./residency.js";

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
  /** These two are shared by the models of one worker. */
  residency?: Residency;
  budgets?: ReplyBudgets;
}

/** Something that went wrong in the engine, and may have been another job's doing. */
class EngineFault extends PlateauError {}

const MOST_FAULTS_ALONE = 3;

function faultOf({ endCause }: RunningEngine, gone: EngineGone): EngineFault {
  const when = "on this request, also when it ran alone.";
  if (endCause === "hang") return new EngineFault(500, "engine_hung", `The engine hung ${when}`);
  return new EngineFault(500, "engine_crashed", `The engine crashed ${when} ${gone.message}`);
}

function engineFaultOf(attempt: Attempt): PlateauError | undefined {
  if (attempt.status !== "failed") return undefined;
  return attempt.error instanceof EngineFault || attempt.error.code === "engine_error"
    ? attempt.error
    : undefined;
}

/** A guilty job causes the same fault each time. SIGKILL comes from outside, so it proves less. */
function isRepeated(fault: PlateauError, previous: PlateauError | undefined): boolean {
  return fault.code === previous?.code && !fault.message.includes("SIGKILL");
}

export class Supervisor implements Runner {
  readonly #idleTimer: NodeJS.Timeout | undefined;

  private constructor(
    private readonly process: EngineProcess,
    private readonly lock: EngineLock,
    private readonly tenancy: Tenancy | undefined,
    idleUnloadMs: number | undefined,
  ) {
    if (!idleUnloadMs) return;
    const unload = () => lock.idle && lock.take("exclusive", () => process.unload());
    this.#idleTimer = setTimeout(unload, idleUnloadMs).unref();
  }

  /** Resolves once the model is downloaded, loaded and rehearsed. */
  static async open(engineOptions: EngineOptions, options: SupervisorOptions = {}): Promise<Supervisor> {
    return Supervisor.start(await prepareEngine(engineOptions, options), options);
  }

  static async start(setup: EngineSetup, options: SupervisorOptions): Promise<Supervisor> {
    const { log = WARNINGS_TO_STDERR, hangTimeoutMs = DEFAULT_HANG_TIMEOUT_MS } = options;
    const { loadTimeoutMs = DEFAULT_LOAD_TIMEOUT_MS } = options;
    const lock = new EngineLock();
    // Waiting for the exclusive lock drains the engine: the jobs inside finish, and new ones wait for the next engine.
    const onOverCeiling = (engine: RunningEngine) =>
      void lock.take("exclusive", () => process.end(engine, "ceiling"));
    let supervisor: Supervisor | undefined;
    const onReady = () => {
      if (supervisor) supervisor.#idleTimer?.refresh();
    };
    const tenancy = options.residency?.join({
      bytes: setup.session.allowanceBytes ?? [],
      loadMs: () => process.loadMs,
      unload: () => process.unload("swap"),
    });
    const hooks = { onOverCeiling, onReady, mayLoad: () => tenancy?.mayLoad() ?? true };
    const process: EngineProcess = new EngineProcess(setup, {
      log,
      hangTimeoutMs,
      loadTimeoutMs,
      budgets: options.budgets,
      ...hooks,
    });
    using _room = await tenancy?.use(options.signal);
    await process.start(options.signal);
    supervisor = new Supervisor(process, lock, tenancy, options.idleUnloadMs);
    return supervisor;
  }

  get model(): ServedModel {
    return this.process.model;
  }

  async run(request: InferenceRequest, options: RunOptions = {}): Promise<Outcome> {
    const milestones: Milestones = { submittedAt: Date.now() };
    const work = (loaded: LoadedModel) => loaded.attempt(request, options, milestones);
    let mode: LockMode = "shared";
    let previous: PlateauError | undefined;
    let faultsAlone = 0;
    for (let attempts = 1; ; attempts++) {
      const attempt = (await this.#withEngine(mode, work, options.signal).catch(failure)) ?? CANCELLED;
      const stopped = this.process.closed || options.signal?.aborted;
      if (attempt.status === "failed" && stopped) {
        return outcomeOf({ ...CANCELLED, memory: attempt.memory }, milestones, attempts);
      }
      const fault = engineFaultOf(attempt);
      if (!fault) return outcomeOf(attempt, milestones, attempts);
      if (mode === "exclusive" && (++faultsAlone === MOST_FAULTS_ALONE || isRepeated(fault, previous))) {
        return outcomeOf(attempt, milestones, attempts);
      }
      previous = fault;
      // A job that had not started is unlikely to be the cause, so it runs alone only after a second fault.
      if (milestones.admittedAt !== undefined || attempts > 1) mode = "exclusive";
      delete milestones.firstTokenAt;
      options.onRestart?.();
    }
  }

  tokenize(text: string, addSpecialTokens: boolean): Promise<number[]> {
    return this.#call((loaded) => loaded.tokenize(text, addSpecialTokens));
  }

  detokenize(tokens: number[]): Promise<string> {
    return this.#call((loaded) => loaded.detokenize(tokens));
  }

  status(): RunnerStatus {
    return this.process.status();
  }

  close(): Promise<void> {
    clearTimeout(this.#idleTimer);
    return this.process.close();
  }

  async #call<T>(work: (loaded: LoadedModel) => Promise<T>): Promise<T> {
    const retry = (error: unknown) =>
      error instanceof EngineFault ? this.#withEngine("exclusive", work) : Promise.reject(error);
    return (await this.#withEngine("shared", work).catch(retry)) as T;
  }

  async #withEngine<T>(mode: LockMode, work: (loaded: LoadedModel) => Promise<T>, signal?: AbortSignal) {
    const use = async () => {
      let engine: RunningEngine | undefined;
      try {
        engine = await this.process.engine(signal);
        return await work(engine.loaded);
      } catch (error) {
        throw engine && error instanceof EngineGone ? faultOf(engine, error) : error;
      } finally {
        if (!this.process.closed) this.#idleTimer?.refresh();
      }
    };
    using _room = await this.tenancy?.use(signal);
    return await this.lock.take(mode, use, signal);
  }
}
