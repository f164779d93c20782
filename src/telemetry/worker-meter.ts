// What a worker counts about itself. The report rides on its heartbeat, so a worker needs no port to be scraped.
import { tokenCountsOf } from "../protocol/reply.js";
import type { Outcome, RunnerStatus } from "../runner/runner.js";
import { MemoryHistory, type MemoryPoint } from "./memory-history.js";

export const WORKER_REPORT_VERSION = 1;

/** The upper bounds of the time-to-first-token buckets, as the gen_ai conventions advise, extended for CPUs. */
export const FIRST_TOKEN_BOUNDS_SECONDS = [
  0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300,
];

const RATE_WINDOW_MS = 10_000;

interface Totals {
  finished: Record<Outcome["status"], number>;
  inputTokens: number;
  outputTokens: number;
  cachedTokens: number;
  retainedBytes: number;
  /** One count for each bound, and one for the rest. */
  firstToken: { counts: number[]; sumSeconds: number };
}

export interface WorkerReport extends Totals {
  version: number;
  startedAt: number;
  status: RunnerStatus;
  /** The worker's own Node process, beside the engine's. */
  workerRssBytes: number;
  tokensPerSecond: number;
  history: MemoryPoint[];
}

export class WorkerMeter {
  private readonly startedAt = Date.now();
  private readonly history = new MemoryHistory();
  private readonly totals: Totals = {
    finished: { completed: 0, failed: 0, cancelled: 0 },
    inputTokens: 0,
    outputTokens: 0,
    cachedTokens: 0,
    retainedBytes: 0,
    firstToken: { counts: new Array(FIRST_TOKEN_BOUNDS_SECONDS.length + 1).fill(0), sumSeconds: 0 },
  };
  private readings: { at: number; tokens: number }[] = [];

  /** Counts a job or a batch row. */
  record(outcome: Outcome): void {
    const { totals } = this;
    totals.finished[outcome.status]++;
    totals.retainedBytes += outcome.memory.retained_bytes;
    if (outcome.status === "completed") {
      const { input, output, cached } = tokenCountsOf(outcome.result);
      totals.inputTokens += input;
      totals.outputTokens += output;
      totals.cachedTokens += cached;
    }
    const { submittedAt, firstTokenAt } = outcome.timings;
    if (firstTokenAt === undefined) return;
    const seconds = (firstTokenAt - submittedAt) / 1000;
    const bucket = FIRST_TOKEN_BOUNDS_SECONDS.filter((bound) => bound < seconds).length;
    totals.firstToken.counts[bucket] = (totals.firstToken.counts[bucket] ?? 0) + 1;
    totals.firstToken.sumSeconds += seconds;
  }

  report(status: RunnerStatus, now = Date.now()): WorkerReport {
    const deviceBytes = status.stats?.devices.reduce((sum, device) => sum + device.bufferBytes, 0) ?? 0;
    this.history.add([now, status.rssBytes, deviceBytes, status.stats?.kvTokensUsed ?? 0]);
    return {
      version: WORKER_REPORT_VERSION,
      startedAt: this.startedAt,
      status,
      workerRssBytes: process.memoryUsage.rss(),
      tokensPerSecond: this.tokensPerSecond(status.stats?.tokensGenerated ?? 0, now),
      history: this.history.points(),
      ...structuredClone(this.totals),
    };
  }

  /** Read from the engine's counter and not from outcomes, so that a long job counts while it runs. */
  private tokensPerSecond(tokens: number, now: number): number {
    // A reading above the present one is of an earlier engine.
    this.readings = this.readings.filter((old) => now - old.at <= RATE_WINDOW_MS && old.tokens <= tokens);
    const oldest = this.readings[0];
    this.readings.push({ at: now, tokens });
    return oldest && now > oldest.at ? ((tokens - oldest.tokens) * 1000) / (now - oldest.at) : 0;
  }
}
