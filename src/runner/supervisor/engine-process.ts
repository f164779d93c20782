// The life of a supervisor's engine process: started on demand, watched, and started again when it dies.
import { setTimeout as sleep } from "node:timers/promises";
import { openChildLink } from "../../addon/link-child.js";
import type { SessionOptions } from "../../engine/session.js";
import type { EngineSetup } from "../../engine/setup.js";
import { messageOf, PlateauError } from "../../protocol/errors.js";
import { repeat } from "../../system/repeat.js";
import { untilAborted } from "../../system/until-aborted.js";
import type { EngineLog } from "../engine-log.js";
import { engineClosed } from "../isolation.js";
import type { LoadedModel } from "../loaded-model.js";
import { openSession } from "../open-session.js";
import type { RunnerStatus, ServedModel } from "../runner.js";
import { Watchdog } from "./watchdog.js";

/** A GPU may take a moment to free what a dead process held. */
const RELOAD_PAUSES_MS = [500, 2000];
/** How often the model's files are looked at while no engine runs. */
const CHECK_FILES_MS = 500;
/** An unavailable engine is loaded again after a pause that doubles from the first of these to the second. */
const RECOVERY_PAUSE_MS = { first: 1000, longest: 60_000 };

class LoadTimeout extends Error {}

export interface ProcessOptions {
  log: EngineLog;
  hangTimeoutMs: number;
  loadTimeoutMs: number;
  /** False while another model has its memory. */
  mayLoad(): boolean;
  /** An engine is up, which no job may have asked for. */
  onReady(): void;
  /** The engine should be drained, and then ended. */
  onOverCeiling(engine: RunningEngine): void;
}

export interface RunningEngine {
  loaded: LoadedModel;
  watchdog: Watchdog;
  /** Set once the process is ending, or has ended. */
  endCause?: "crash" | "hang" | "ceiling" | "idle" | "swap";
}

const unavailable = (message: string) => new PlateauError(503, "engine_unavailable", message);

export class EngineProcess {
  /** How long the last load took. */
  loadMs = 0;
  #loads = 0;
  readonly #closing = new AbortController();
  readonly #restarts = { crash: 0, hang: 0, ceiling: 0 };
  #state: RunnerStatus["state"] = "loading";
  #running: RunningEngine | undefined;
  #starting: Promise<RunningEngine> | undefined;
  /** From the latest load. The LoadedModel itself is dropped when its process ends, since it holds the vocabulary. */
  #facts!: Pick<RunnerStatus, "plan" | "device"> & { model: ServedModel };

  /** Set while no engine can be loaded. */
  #unavailable: { message: string; retryAt: number; pauseMs: number } | undefined;

  /** The user's --kv-tokens, if any. After the first load, `setup` has the plan's figure instead. */
  readonly #givenKvTokens: number | undefined;

  /** Call `start` next. */
  constructor(
    private setup: EngineSetup,
    private readonly options: ProcessOptions,
  ) {
    this.#givenKvTokens = setup.session.kvTokens;
  }

  get model(): ServedModel {
    return this.#facts.model;
  }

  get closed(): boolean {
    return this.#closing.signal.aborted;
  }

  /** The engine that is up, or the next one. Throws a 503 if none will load. */
  async engine(signal?: AbortSignal): Promise<RunningEngine> {
    // The previous engine must have returned its memory first.
    if (this.#running?.endCause) await this.#running.loaded.session.link.ended;
    if (this.#running) return this.#running;
    if (this.#unavailable && !this.closed) throw unavailable(this.#unavailable.message);
    return untilAborted(this.#reloadOnce(RELOAD_PAUSES_MS), signal);
  }

  async unload(cause: "idle" | "swap" = "idle"): Promise<void> {
    await this.#starting?.catch(() => {});
    if (this.#running) await this.end(this.#running, cause);
  }

  status(): RunnerStatus {
    const running = this.#running;
    return {
      state: this.closed ? "closed" : this.#unavailable ? "unavailable" : this.#state,
      ...(this.#unavailable && { error: this.#unavailable.message }),
      device: this.#facts.device,
      enginePid: running?.loaded.session.link.pid ?? null,
      plan: this.#facts.plan,
      rssAnonBytes: running?.watchdog.memory?.rssAnonBytes ?? 0,
      rssBytes: running?.watchdog.memory?.rssBytes ?? 0,
      stats: running?.watchdog.stats ?? null,
      restarts: { ...this.#restarts },
      loads: this.#loads,
    };
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.unload();
  }

  async end(engine: RunningEngine, endCause: RunningEngine["endCause"]): Promise<void> {
    engine.endCause ??= endCause;
    await engine.loaded.session.close();
  }

  /** The first load. */
  async start(signal?: AbortSignal): Promise<void> {
    await this.#load(signal);
    void repeat(CHECK_FILES_MS, this.#closing.signal, () => this.#checkWhileDown());
  }

  #forNextLoad(session: Partial<SessionOptions>): void {
    this.setup = { ...this.setup, session: { ...this.setup.session, ...session } };
  }

  /**
   * Under the same plan, the same traffic would pass the ceiling again, and the engine would restart for ever. So the
   * next plan has room for the overshoot, which doubles at each try. Only the pool may shrink to make that room.
   */
  #carryOvershoot({ overshootBytes }: Watchdog): void {
    const { carriedBytes: earlier = [] } = this.setup.session;
    const carriedBytes = overshootBytes.map((bytes, at) =>
      bytes > 0 ? 2 * (bytes + (earlier[at] ?? 0)) : (earlier[at] ?? 0),
    );
    this.#forNextLoad({ carriedBytes, kvTokens: this.#givenKvTokens });
  }

  async #checkFiles(): Promise<void> {
    for (const file of this.setup.files) await file.checkUnchanged();
    await this.setup.projectorFile?.checkUnchanged();
  }

  /** The files are checked afterwards too, as one may be replaced while it is read. */
  async #openBeforeDeadline(outer?: AbortSignal) {
    const { log, loadTimeoutMs } = this.options;
    const late = new AbortController();
    const message = `The engine did not load within ${loadTimeoutMs / 1000}s (--load-timeout).`;
    const timer = setTimeout(() => late.abort(new LoadTimeout(message)), loadTimeoutMs);
    const signal = outer ? AbortSignal.any([outer, late.signal]) : late.signal;
    let loaded: LoadedModel | undefined;
    try {
      await untilAborted(this.#checkFiles(), signal);
      // The operations are half of a worker's modules, so they are imported while the engine loads.
      const [planned, { LoadedModel }] = await Promise.all([
        openSession(await openChildLink(), this.setup.session, "load", { log, signal }),
        import("../loaded-model.js"),
      ]);
      loaded = await LoadedModel.over(planned, this.setup);
      await untilAborted(this.#checkFiles(), signal);
      return { loaded, stats: await untilAborted(loaded.session.stats(), signal) };
    } catch (error) {
      await loaded?.close();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async #load(signal?: AbortSignal): Promise<RunningEngine> {
    const { log, hangTimeoutMs, onOverCeiling, onReady } = this.options;
    const startedAt = Date.now();
    const { loaded, stats } = await this.#openBeforeDeadline(signal);
    this.loadMs = Date.now() - startedAt;
    this.#loads++;
    const { model, plan, session } = loaded;
    const { link, device } = session;
    const enginePid = link.pid;
    // Jobs are accepted against this plan, so the next load must have the same shape.
    const { slots, context, kv_tokens: kvTokens, step_tokens: stepTokens } = plan;
    // The device's notices have been logged, and once is enough.
    const deviceChoice = { ...this.setup.session.deviceChoice, notices: [] };
    this.#forNextLoad({ slots, context, kvTokens, stepTokens, deviceChoice, allowanceFor: undefined });
    const watchdog = new Watchdog(loaded, stats, hangTimeoutMs, {
      onHang: () => {
        log.error({ enginePid }, `The engine took no step for ${hangTimeoutMs / 1000}s. Restarting it.`);
        void this.end(engine, "hang");
      },
      onOverCeiling: (description) => {
        log.error({ enginePid }, `${description} This is a bug. Draining and restarting it.`);
        onOverCeiling(engine);
      },
    });
    const engine: RunningEngine = { loaded, watchdog };
    void link.ended.then((reason) => this.#onEnded(engine, reason));
    this.#facts = { model, plan, device };
    this.#running = engine;
    this.#state = "ready";
    this.#unavailable = undefined;
    onReady();
    const fields = { enginePid, model: model.name, device, ceilingBytes: plan.ceiling_bytes };
    log.info(fields, "The engine is ready.");
    return engine;
  }

  /** Callers that overlap share one load. */
  #reloadOnce(pausesMs: number[]): Promise<RunningEngine> {
    this.#starting ??= this.#reload(pausesMs).finally(() => {
      this.#starting = undefined;
    });
    return this.#starting;
  }

  /** Tries once, and again after each of the pauses. */
  async #reload(pausesMs: number[]): Promise<RunningEngine> {
    const { signal } = this.#closing;
    if (this.#state === "unloaded") this.#state = "loading";
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        return await this.#load(signal);
      } catch (error) {
        if (signal.aborted) break;
        const pauseMs = error instanceof LoadTimeout ? undefined : pausesMs[failures];
        if (pauseMs === undefined) throw this.#becomeUnavailable(error, this.#unavailable?.pauseMs);
        await sleep(pauseMs, undefined, { signal }).catch(() => {});
      }
    }
    throw engineClosed();
  }

  #becomeUnavailable(cause: unknown, lastPauseMs = 0): PlateauError {
    const message = `The engine cannot be loaded again: ${messageOf(cause)}`;
    if (message !== this.#unavailable?.message) this.options.log.error({}, message);
    const { first, longest } = RECOVERY_PAUSE_MS;
    const pauseMs = Math.min(longest, Math.max(first, 2 * lastPauseMs));
    this.#unavailable = { message, pauseMs, retryAt: Date.now() + pauseMs };
    return unavailable(message);
  }

  /** Finds a missing file before a job does, and loads an unavailable engine again once its files are in order. */
  async #checkWhileDown(): Promise<void> {
    const isDown = () => !this.#running && !this.#starting && !this.closed;
    if (!isDown()) return;
    try {
      await this.#checkFiles();
    } catch (error) {
      if (isDown()) this.#becomeUnavailable(error);
      return;
    }
    const due = this.#unavailable && Date.now() >= this.#unavailable.retryAt;
    if (!due || !isDown()) return;
    if (this.options.mayLoad()) await this.#reloadOnce([]).catch(() => {});
    else {
      // Another model has the memory, so this model's next job tries the load.
      this.#unavailable = undefined;
      this.#state = "unloaded";
    }
  }

  #onEnded(engine: RunningEngine, reason: string): void {
    this.#running = undefined;
    engine.endCause ??= "crash";
    if (this.closed) return;
    const fields = { enginePid: engine.loaded.session.link.pid };
    if (engine.endCause === "idle" || engine.endCause === "swap") {
      this.#state = "unloaded";
      const why =
        engine.endCause === "idle"
          ? "The engine was idle, and has been unloaded."
          : `${this.model.name} has been unloaded, to make room for another model.`;
      this.options.log.info(fields, why);
      return;
    }
    if (engine.endCause === "crash") this.options.log.error(fields, `${reason} Restarting it.`);
    if (engine.endCause === "ceiling") this.#carryOvershoot(engine.watchdog);
    this.#restarts[engine.endCause]++;
    this.#state = this.options.mayLoad() ? "restarting" : "unloaded";
    // A failure is logged, and makes the engine unavailable.
    if (this.#state === "restarting") this.engine().catch(() => {});
  }
}
