// Every metric, computed from one reading of the fleet. A worker's series end with it, and none names a job.
import { type Attributes, ValueType } from "@opentelemetry/api";
import { millisToHrTime } from "@opentelemetry/core";
import {
  AggregationTemporality,
  type DataPoint,
  DataPointType,
  type MetricData,
} from "@opentelemetry/sdk-metrics";
import { plannedBytes } from "../protocol/plan.js";
import type { TotalUsage } from "../protocol/usage.js";
import { type FleetReading, OWED_STATES, owedBy, type QueueDepth } from "./fleet.js";
import type { Histogram } from "./histogram.js";
import { LATENCIES, type LatencySeries } from "./latencies.js";
import { SCOPE } from "./trace-context.js";
import { FIRST_TOKEN_BOUNDS_SECONDS, type WorkerReport } from "./worker-meter.js";

type Series<T = number> = [value: T, labels?: Attributes][];

type Read<Source> = (source: Source) => number | Series;

interface Definition<Source> {
  name: string;
  description: string;
  read: Read<Source>;
  kind: { dataPointType: DataPointType.GAUGE } | { dataPointType: DataPointType.SUM; isMonotonic: true };
}

function gauge<Source>(name: string, description: string, read: Read<Source>): Definition<Source> {
  return { name, description, read, kind: { dataPointType: DataPointType.GAUGE } };
}

function counter<Source>(name: string, description: string, read: Read<Source>): Definition<Source> {
  return { name, description, read, kind: { dataPointType: DataPointType.SUM, isMonotonic: true } };
}

function labelled(label: string, values: Record<string, number>, shared?: Attributes): Series {
  return Object.entries(values).map(([name, value]) => [value, { ...shared, [label]: name }]);
}

const OF_A_WORKER: Definition<WorkerReport>[] = [
  gauge(
    "memory.ceiling_bytes",
    "The engine's planned ceiling on the host.",
    ({ status }) => status.plan.ceiling_bytes,
  ),
  gauge(
    "memory.resident_bytes",
    "The engine's resident memory, its weights and mapped libraries included.",
    ({ status }) => status.rssBytes,
  ),
  gauge("memory.anonymous_bytes", "The engine's RssAnon + VmSwap.", ({ status }) => status.rssAnonBytes),
  gauge(
    "memory.worker_resident_bytes",
    "Resident memory of the worker process that supervises the engine.",
    (report) => report.workerRssBytes,
  ),
  counter(
    "memory.retained_bytes",
    "What finished jobs left behind, summed over their receipts.",
    (report) => report.retainedBytes,
  ),
  gauge("device.ceiling_bytes", "The engine's planned ceiling on a device.", ({ status }) =>
    status.plan.devices.map(({ name, ceiling_bytes }) => [ceiling_bytes, { device: name }]),
  ),
  gauge(
    "device.buffer_bytes",
    "The engine's buffers on a device.",
    ({ status }) => status.stats?.devices.map((one) => [one.bufferBytes, { device: one.name }]) ?? [],
  ),
  gauge(
    "device.used_bytes",
    "How far a device's free memory has fallen, by its driver's count.",
    ({ status }) => status.stats?.devices.map((one) => [one.usedBytes, { device: one.name }]) ?? [],
  ),
  gauge("kv.pool_tokens", "The size of the KV pool.", ({ status }) => status.plan.kv_tokens),
  gauge("kv.used_tokens", "KV cells in use.", ({ status }) => status.stats?.kvTokensUsed ?? 0),
  gauge(
    "kv.kept_tokens",
    "Those of the KV cells in use that only kept prefixes hold.",
    ({ status }) => status.stats?.kvTokensKept ?? 0,
  ),
  gauge("state.pool_bytes", "The size of all recurrent states.", ({ status }) =>
    plannedBytes(status.plan, "state_bytes"),
  ),
  gauge("state.used_bytes", "Recurrent states in use.", ({ status }) => status.stats?.stateBytesUsed ?? 0),
  gauge("arena.pool_bytes", "The size of all scratch arenas.", ({ status }) => status.plan.scratch_bytes),
  gauge("arena.used_bytes", "Scratch bytes in use.", ({ status }) => status.stats?.scratchBytesUsed ?? 0),
  gauge("engine.loaded", "1 while the engine is loaded and ready.", ({ status }) =>
    Number(status.state === "ready"),
  ),
  gauge(
    "engine.unavailable",
    "1 while the engine cannot be loaded, so the worker takes no work.",
    ({ status }) => Number(status.state === "unavailable"),
  ),
  gauge("engine.slots_used", "Sequences that are running.", ({ status }) => status.stats?.slotsUsed ?? 0),
  counter("engine.restarts", "Engine restarts, by cause.", ({ status }) =>
    labelled("cause", status.restarts),
  ),
  counter("engine.runs", "Jobs and batch rows that the engine is done with, by outcome.", (report) =>
    labelled("outcome", report.finished),
  ),
  counter("tokens", "Tokens of completed jobs and rows. Cached tokens are part of the input.", (report) =>
    labelled("type", {
      input: report.inputTokens,
      output: report.outputTokens,
      cached: report.cachedTokens,
    }),
  ),
  gauge(
    "tokens_per_second",
    "Tokens generated a second, over the last 10 seconds.",
    (report) => report.tokensPerSecond,
  ),
];

/** A queue that cannot be read has no series, since a 0 would be false. */
function perApplicationQueue(read: (queue: QueueDepth) => number): Read<FleetReading> {
  return ({ applicationQueues }) =>
    applicationQueues
      .filter(({ error }) => error === null)
      .map((queue) => [read(queue), { prefix: queue.prefix, queue: queue.name }]);
}

const OF_THE_FLEET: Definition<FleetReading>[] = [
  gauge(
    "backlog",
    "What a model's workers hold or could take, in its own queues and in those that --queue names. Scale on this.",
    ({ models }) => models.map(({ name, backlog }) => [backlog, { model: name }]),
  ),
  gauge("backlog.requests", "Jobs, direct calls and batch rows that have not ended.", ({ models }) =>
    models.flatMap(({ name: model, jobs, rows }) => labelled("kind", { job: jobs, row: rows }, { model })),
  ),
  gauge(
    "application_queue.backlog",
    "Unfinished jobs in a queue that --queue names.",
    perApplicationQueue(owedBy),
  ),
  gauge(
    "application_queue.oldest_seconds",
    "How long the oldest job of a queue that --queue names has waited to start.",
    perApplicationQueue(({ oldestSeconds }) => oldestSeconds),
  ),
  gauge("workers", "Live workers.", ({ queues, workers }) =>
    [...new Set(queues.map(({ model }) => model))].map((model) => [
      workers.filter((worker) => worker.model === model).length,
      { model },
    ]),
  ),
  gauge("model.fingerprints", "How many different weights are served under one name.", ({ weights }) =>
    weights.map(({ name, fingerprints }) => [fingerprints.length, { model: name }]),
  ),
  gauge("queue.depth", "Items in a queue, by state.", ({ queues }) =>
    queues.flatMap(({ model, kind, counts }): Series => {
      return OWED_STATES.map((state) => [counts[state], { model, queue: kind, state }]);
    }),
  ),
  gauge("queue.oldest_seconds", "How long the oldest item has waited to start.", ({ queues }) =>
    queues.map(({ model, kind, oldestSeconds }) => [oldestSeconds, { model, queue: kind }]),
  ),
  gauge(
    "webhooks.pending",
    "Events that are being sent, or wait for a retry.",
    (reading) => reading.webhooksPending,
  ),
];

/** Usage is counted in Redis and outlives every process, so all of them must give it the same start. */
const USAGE_COUNTED_SINCE = 0;

const OF_THE_OWNERS: Definition<TotalUsage[]>[] = [
  counter("usage.requests", "An owner's completed requests, by any road.", (usage) =>
    usage.map(({ owner, model, requests }) => [requests, { owner, model }]),
  ),
  counter("usage.tokens", "The tokens of those. Cached tokens are part of the input.", (usage) =>
    usage.flatMap(({ owner, model, input_tokens, cached_tokens, output_tokens }) =>
      labelled(
        "type",
        { input: input_tokens, cached: cached_tokens, output: output_tokens },
        { owner, model },
      ),
    ),
  ),
];

function headOf(name: string, description: string, unit = "") {
  return {
    descriptor: { name, description, unit, valueType: ValueType.DOUBLE },
    aggregationTemporality: AggregationTemporality.CUMULATIVE,
  };
}

function metricsFrom<Source>(
  definitions: Definition<Source>[],
  pointsOf: (read: (source: Source) => Series) => DataPoint<number>[],
): MetricData[] {
  const asSeries = (value: number | Series): Series => (typeof value === "number" ? [[value]] : value);
  return definitions.map(({ name, description, kind, read }) => ({
    ...headOf(`plateau.${name}`, description),
    ...kind,
    dataPoints: pointsOf((source) => asSeries(read(source))),
  }));
}

function bucketed({ counts, sumSeconds }: Histogram, boundaries: number[]) {
  return {
    buckets: { boundaries, counts },
    sum: sumSeconds,
    count: counts.reduce((sum, count) => sum + count, 0),
  };
}

function labelsOf({ operation, model, errorType }: LatencySeries): Attributes {
  return {
    "gen_ai.operation.name": operation,
    "gen_ai.provider.name": SCOPE,
    "gen_ai.request.model": model,
    ...(errorType && { "error.type": errorType }),
  };
}

/** `usage` is that of the owners whom the reader may see. */
export function metricsOf(reading: FleetReading, usage: TotalUsage[]): MetricData[] {
  const endTime = millisToHrTime(reading.at);
  const points = <T>(series: Series<T>, since: number, shared: Attributes = {}) =>
    series.map(([value, labels]) => {
      return { value, attributes: { ...shared, ...labels }, startTime: millisToHrTime(since), endTime };
    });
  const perWorker = <T>(read: (report: WorkerReport) => Series<T>) =>
    reading.workers.flatMap(({ id, model, report }) =>
      points(read(report), report.startedAt, { model, worker: id }),
    );
  const firstToken: MetricData = {
    ...headOf("plateau.time_to_first_token_seconds", "From the engine's receiving a job to its first token."),
    dataPointType: DataPointType.HISTOGRAM,
    dataPoints: perWorker((report) => [[bucketed(report.firstToken, FIRST_TOKEN_BOUNDS_SECONDS)]]),
  };
  const genAi = Object.entries(LATENCIES).map(([name, { description, bounds }]): MetricData => {
    return {
      ...headOf(`gen_ai.server.${name}`, description, "s"),
      dataPointType: DataPointType.HISTOGRAM,
      dataPoints: perWorker(({ latencies }) =>
        latencies
          .filter((series) => series.name === name)
          .map((series) => [bucketed(series, bounds), labelsOf(series)]),
      ),
    };
  });
  return [
    ...metricsFrom(OF_THE_FLEET, (read) => points(read(reading), reading.at)),
    ...metricsFrom(OF_THE_OWNERS, (read) => points(read(usage), USAGE_COUNTED_SINCE)),
    ...metricsFrom(OF_A_WORKER, perWorker),
    firstToken,
    ...genAi,
  ].filter((metric) => metric.dataPoints.length > 0);
}
