// What a worker counts about itself. The report rides on its heartbeat, so a worker needs no port to be scraped.
import { tokenCountsOf } from "../operations/registry.js";
import type { Outcome, RunnerStatus } from "../runner/runner.js";
import { emptyHistogram, type Histogram, observe } from "./histogram.js";
import { LATENCIES, Latencies, type LatencySeries, type MeteredRequest } from "./latencies.js";
import { MemoryHistory } from "./memory-history.js";

export const WORKER_REPORT_VERSION = 1;

export const FIRST_TOKEN_BOUNDS_SECONDS = LATENCIES.time_to_first_token.bounds;

const RATE_WINDOW_MS = 10_000;

interface Totals {
  finished: Record<Outcome["status"], number>;
  inputTokens: number;
  outputTokens: number;
  cachedTokens: number;
  retainedBytes: number;
  firstToken: Histogram;
}

type MemoryPoint = [
  atMs: number,
  engineBytes: number,
  deviceBytes: number,
  kvTokensUsed: number,
  workerBytes: number,
];

export interface WorkerReport extends Totals {
  version: number;
  startedAt: number;
  status: RunnerStatus;
  /** The worker's own Node process, beside the engine's. */
  workerRssBytes: number;
  tokensPerSecond: number;
  history: MemoryPoint[];
  latencies: LatencySeries[];
}

export class WorkerMeter {
  private readonly startedAt = Date.now();
  private readonly history = new MemoryHistory<MemoryPoint>();
  private readonly latencies: Latencies;
  private readonly totals: Totals = {
    finished: { completed: 0, failed: 0, cancelled: 0 },
    inputTokens: 0,
    outputTokens: 0,
    cachedTokens: 0,
    retainedBytes: 0,
    firstToken: emptyHistogram(FIRST_TOKEN_BOUNDS_SECONDS),
  };
  private readings: { at: number; tokens: number }[] = [];

  constructor(model: string) {
    this.latencies = new Latencies(model);
  }

  /** Counts a job or a batch row. */
  record(outcome: Outcome, request: MeteredRequest): void {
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
    if (firstTokenAt !== undefined)
      observe(totals.firstToken, FIRST_TOKEN_BOUNDS_SECONDS, (firstTokenAt - submittedAt) / 1000);
    this.latencies.record(outcome, request);
  }

  report(status: RunnerStatus, now = Date.now()): WorkerReport {
    const deviceBytes = status.stats?.devices.reduce((sum, device) => sum + device.bufferBytes, 0) ?? 0;
    const workerRssBytes = process.memoryUsage.rss();
    this.history.add([now, status.rssBytes, deviceBytes, status.stats?.kvTokensUsed ?? 0, workerRssBytes]);
    return {
      version: WORKER_REPORT_VERSION,
      startedAt: this.startedAt,
      status,
      workerRssBytes,
      tokensPerSecond: this.tokensPerSecond(status.stats?.tokensGenerated ?? 0, now),
      history: this.history.points(),
      latencies: this.latencies.series,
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
