// The life of a supervisor's engine process: started on demand, watched, and started again when it dies.
import { setTimeout as sleep } from "node:timers/promises";
import { openChildLink } from "../../addon/link-child.js";
import type { EngineSetup } from "../../engine/setup.js";
import { messageOf, PlateauError } from "../../protocol/errors.js";
import { untilAborted } from "../../system/until-aborted.js";
import type { EngineLog } from "../engine-log.js";
import { LoadedModel } from "../loaded-model.js";
import type { RunnerStatus, ServedModel } from "../runner.js";
import { Watchdog } from "./watchdog.js";

/** A GPU may take a moment to free what a dead process held. */
const RELOAD_PAUSES_MS = [500, 2000];

export interface ProcessOptions {
  log: EngineLog;
  hangTimeoutMs: number;
  /** The engine should be drained, and then ended. */
  onOverCeiling(engine: RunningEngine): void;
}

export interface RunningEngine {
  loaded: LoadedModel;
  watchdog: Watchdog;
  /** Set once the process is ending, or has ended. */
  endCause?: "crash" | "hang" | "ceiling" | "idle";
}

export class EngineProcess {
  readonly #closing = new AbortController();
  readonly #restarts = { crash: 0, hang: 0, ceiling: 0 };
  #state: RunnerStatus["state"] = "loading";
  #running: RunningEngine | undefined;
  #starting: Promise<RunningEngine> | undefined;
  /** Of the latest load. The loaded model itself is let go with its process, since it holds the vocabulary. */
  #facts!: Pick<RunnerStatus, "plan" | "device"> & { model: ServedModel };

  /** Call `load` next. */
  constructor(
    private readonly setup: EngineSetup,
    private readonly options: ProcessOptions,
  ) {}

  get model(): ServedModel {
    return this.#facts.model;
  }

  get closed(): boolean {
    return this.#closing.signal.aborted;
  }

  /** The engine that is up, or the next one. Throws a 503 if none will load. */
  async engine(signal?: AbortSignal): Promise<RunningEngine> {
    // The last one must have returned its memory first.
    if (this.#running?.endCause) await this.#running.loaded.session.link.ended;
    if (this.#running) return this.#running;
    this.#starting ??= this.#reload().finally(() => {
      this.#starting = undefined;
    });
    return untilAborted(this.#starting, signal);
  }

  async unload(): Promise<void> {
    if (this.#running) await this.end(this.#running, "idle");
  }

  status(): RunnerStatus {
    const running = this.#running;
    return {
      state: this.closed ? "closed" : this.#state,
      device: this.#facts.device,
      enginePid: running?.loaded.session.link.pid ?? null,
      plan: this.#facts.plan,
      rssAnonBytes: running?.watchdog.memory?.rssAnonBytes ?? 0,
      rssBytes: running?.watchdog.memory?.rssBytes ?? 0,
      stats: running?.watchdog.stats ?? null,
      restarts: { ...this.#restarts },
    };
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#starting?.catch(() => {});
    await this.unload();
  }

  async end(engine: RunningEngine, endCause: RunningEngine["endCause"]): Promise<void> {
    engine.endCause ??= endCause;
    await engine.loaded.session.close();
  }

  async load(signal?: AbortSignal): Promise<RunningEngine> {
    const { log, hangTimeoutMs, onOverCeiling } = this.options;
    const link = await openChildLink();
    const loaded = await LoadedModel.open(link, this.setup, "load", { log, signal });
    const { model, plan, session } = loaded;
    const watchdog = new Watchdog(loaded, await session.stats(), hangTimeoutMs, {
      onHang: () => {
        log.error(
          { enginePid: link.pid },
          `The engine took no step for ${hangTimeoutMs / 1000}s. Restarting it.`,
        );
        void this.end(engine, "hang");
      },
      onOverCeiling: (description) => {
        log.error({ enginePid: link.pid }, `${description} This is a bug. Draining and restarting it.`);
        onOverCeiling(engine);
      },
    });
    const engine: RunningEngine = { loaded, watchdog };
    void link.ended.then((reason) => this.#onEnded(engine, reason));
    this.#facts = { model, plan, device: session.device };
    this.#running = engine;
    this.#state = "ready";
    const fields = {
      enginePid: link.pid,
      model: model.name,
      device: session.device,
      ceilingBytes: plan.ceiling_bytes,
    };
    log.info(fields, "The engine is ready.");
    return engine;
  }

  async #reload(): Promise<RunningEngine> {
    const { signal } = this.#closing;
    if (this.#state === "unloaded") this.#state = "loading";
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        return await this.load(signal);
      } catch (error) {
        if (signal.aborted) break;
        const message = `The engine could not be loaded again: ${messageOf(error)}`;
        this.options.log.error({}, message);
        const pauseMs = RELOAD_PAUSES_MS[failures];
        if (pauseMs === undefined) {
          this.#state = "unloaded";
          throw new PlateauError(503, "engine_unavailable", message);
        }
        await sleep(pauseMs, undefined, { signal }).catch(() => {});
      }
    }
    throw new PlateauError(503, "engine_closed", "The engine has been closed.");
  }

  #onEnded(engine: RunningEngine, reason: string): void {
    this.#running = undefined;
    engine.endCause ??= "crash";
    if (this.closed) return;
    const fields = { enginePid: engine.loaded.session.link.pid };
    if (engine.endCause === "idle") {
      this.#state = "unloaded";
      this.options.log.info(fields, "The engine was idle, and has been unloaded.");
      return;
    }
    if (engine.endCause === "crash") this.options.log.error(fields, `${reason} Restarting it.`);
    this.#restarts[engine.endCause]++;
    this.#state = "restarting";
    // A failure is logged, and the next job tries again.
    this.engine().catch(() => {});
  }
}
