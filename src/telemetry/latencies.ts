// The three gen_ai.server histograms of OpenTelemetry's conventions, for one worker.
import { answersIn, findOperation, tokenCountsOf } from "../operations/registry.js";
import type { Outcome } from "../runner/runner.js";
import { emptyHistogram, type Histogram, observe } from "./histogram.js";

/** The buckets' upper bounds are those that the conventions advise, with longer ones added for CPUs and queues. */
export const LATENCIES = {
  "request.duration": {
    description: "From a request's submission to its end.",
    bounds: [
      0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92, 300, 1800,
    ],
  },
  time_to_first_token: {
    description: "From a request's submission to its first token, for those that completed.",
    bounds: [
      0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300,
    ],
  },
  time_per_output_token: {
    description: "The time for each of an answer's tokens after its first, for those that completed.",
    bounds: [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5],
  },
};
type LatencyName = keyof typeof LATENCIES;

/** Each label is one of Plateau's own names, never a caller's text, so there are few series. */
export interface LatencySeries extends Histogram {
  name: LatencyName;
  operation: string;
  model: string;
  errorType?: string;
}

export interface MeteredRequest {
  url: string;
  /** A batch row has none, and counts from when the worker gave it to its engine. */
  createdAt?: number;
}

export class Latencies {
  readonly #series = new Map<string, LatencySeries>();

  constructor(private readonly model: string) {}

  get series(): LatencySeries[] {
    return structuredClone([...this.#series.values()]);
  }

  record(outcome: Outcome, { url, createdAt }: MeteredRequest): void {
    const { submittedAt, firstTokenAt, finishedAt } = outcome.timings;
    // `createdAt` is by another machine's clock, which may be ahead.
    const startedAt = Math.min(createdAt ?? submittedAt, submittedAt);
    const operation = findOperation(url)?.name ?? "unknown";
    if (outcome.status !== "completed") {
      const errorType = outcome.status === "failed" ? outcome.error.code : outcome.status;
      this.#add(
        { name: "request.duration", operation, model: this.model, errorType },
        finishedAt - startedAt,
      );
      return;
    }
    const reply = outcome.result;
    const labels = { operation, model: reply.model };
    this.#add({ name: "request.duration", ...labels }, finishedAt - startedAt);
    if (firstTokenAt === undefined) return;
    this.#add({ name: "time_to_first_token", ...labels }, firstTokenAt - startedAt);
    // A reply's choices are generated side by side.
    const laterTokens = tokenCountsOf(reply).output / answersIn(reply).length - 1;
    if (laterTokens >= 1)
      this.#add({ name: "time_per_output_token", ...labels }, (finishedAt - firstTokenAt) / laterTokens);
  }

  #add(labels: Omit<LatencySeries, keyof Histogram>, milliseconds: number): void {
    const { bounds } = LATENCIES[labels.name];
    const id = JSON.stringify(labels);
    const series = this.#series.get(id) ?? { ...labels, ...emptyHistogram(bounds) };
    this.#series.set(id, series);
    observe(series, bounds, milliseconds / 1000);
  }
}
