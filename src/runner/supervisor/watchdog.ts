// Watches one engine process from outside, for the two faults that it cannot report: a hang, and memory.
import type { EngineStats } from "../../addon/wire.js";
import { formatBytes } from "../../protocol/units.js";
import { type ProcessMemory, readProcessMemory } from "../../system/process-memory.js";
import type { LoadedModel } from "../loaded-model.js";

export const TICK_MS = 250;

export interface Alarms {
  onHang(): void;
  onOverCeiling(description: string): void;
}

/** Each alarm goes off at most once. The watchdog ends with the process. */
export class Watchdog {
  memory: ProcessMemory | null;
  /** For the host and then each GPU: the most by which it has been over its ceiling. */
  overshootBytes: number[] = [];
  #asking = false;
  #overCeiling = false;
  /** Counted in ticks and not by the clock, so that a worker that was paused does not blame its engine. */
  #stalledMs = 0;

  constructor(
    private readonly loaded: LoadedModel,
    public stats: EngineStats,
    private readonly hangTimeoutMs: number,
    private readonly alarms: Alarms,
  ) {
    const { link } = loaded.session;
    this.memory = readProcessMemory(link.pid);
    const timer = setInterval(() => {
      this.#ask();
      this.#checkCeiling();
      this.#stalledMs += TICK_MS;
      // An answer takes until the next tick to be seen.
      if (this.#stalledMs <= this.hangTimeoutMs + TICK_MS) return;
      clearInterval(timer);
      alarms.onHang();
    }, TICK_MS).unref();
    void link.ended.then(() => clearInterval(timer));
  }

  /** An engine is well if it answers, and has taken a step, has no step to take, or waits for its turn at the CPU. */
  #ask(): void {
    if (this.#asking) return;
    this.#asking = true;
    this.loaded.session.stats().then(
      (stats) => {
        const isIdle = stats.jobsRunning + stats.jobsWaiting === 0;
        if (stats.steps !== this.stats.steps || isIdle || stats.waitsForTurn) this.#stalledMs = 0;
        this.stats = stats;
        this.#asking = false;
      },
      // The engine is gone, which the supervisor hears from the link.
      () => {},
    );
  }

  #checkCeiling(): void {
    const { plan, session } = this.loaded;
    this.memory = readProcessMemory(session.link.pid);
    const devices = [
      { name: "the host", used: this.memory?.rssBytes ?? 0, ceiling: plan.ceiling_bytes },
      ...plan.devices.map(({ name, ceiling_bytes }, at) => ({
        name,
        used: this.stats.devices[at]?.usedBytes ?? 0,
        ceiling: ceiling_bytes,
      })),
    ];
    this.overshootBytes = devices.map(({ used, ceiling }, at) =>
      Math.max(this.overshootBytes[at] ?? 0, used - ceiling),
    );
    const over = devices.find(({ used, ceiling }) => used > ceiling);
    if (!over || this.#overCeiling) return;
    this.#overCeiling = true;
    this.alarms.onOverCeiling(
      `The engine holds ${formatBytes(over.used)} on ${over.name}, over its ceiling of ${formatBytes(over.ceiling)}.`,
    );
  }
}
