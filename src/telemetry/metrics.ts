// Every metric, computed from one reading of the fleet. No series outlives its worker, and none names a job.
import { type Attributes, ValueType } from "@opentelemetry/api";
import { millisToHrTime } from "@opentelemetry/core";
import { AggregationTemporality, DataPointType, type MetricData } from "@opentelemetry/sdk-metrics";
import { backlogByModel, type FleetReading, OWED_STATES } from "./fleet.js";
import { FIRST_TOKEN_BOUNDS_SECONDS, type WorkerReport } from "./worker-meter.js";

type Series<T = number> = [value: T, labels?: Attributes][];

interface Definition<Source> {
  name: string;
  description: string;
  counter?: true;
  read(source: Source): number | Series;
}

function labelled(label: string, values: Record<string, number>): Series {
  return Object.entries(values).map(([name, value]) => [value, { [label]: name }]);
}

const OF_A_WORKER: Definition<WorkerReport>[] = [
  {
    name: "plateau.memory.ceiling_bytes",
    description: "The engine's planned ceiling on the host.",
    read: ({ status }) => status.plan.ceiling_bytes,
  },
  {
    name: "plateau.memory.resident_bytes",
    description: "The engine's resident memory, mapped weights included.",
    read: ({ status }) => status.rssBytes,
  },
  {
    name: "plateau.memory.anonymous_bytes",
    description: "The engine's RssAnon + VmSwap.",
    read: ({ status }) => status.rssAnonBytes,
  },
  {
    name: "plateau.memory.worker_resident_bytes",
    description: "Resident memory of the worker process that supervises the engine.",
    read: (report) => report.workerRssBytes,
  },
  {
    name: "plateau.memory.retained_bytes",
    description: "What finished jobs left behind, summed over their receipts.",
    counter: true,
    read: (report) => report.retainedBytes,
  },
  {
    name: "plateau.device.ceiling_bytes",
    description: "The engine's planned ceiling on a device.",
    read: ({ status }) =>
      status.plan.devices.map(({ name, ceiling_bytes }) => [ceiling_bytes, { device: name }]),
  },
  {
    name: "plateau.device.buffer_bytes",
    description: "The engine's buffers on a device.",
    read: ({ status }) => status.stats?.devices.map((one) => [one.bufferBytes, { device: one.name }]) ?? [],
  },
  {
    name: "plateau.device.used_bytes",
    description: "How far a device's free memory has fallen, by its driver's count.",
    read: ({ status }) => status.stats?.devices.map((one) => [one.usedBytes, { device: one.name }]) ?? [],
  },
  {
    name: "plateau.kv.pool_tokens",
    description: "The size of the KV pool.",
    read: ({ status }) => status.plan.kv_tokens,
  },
  {
    name: "plateau.kv.used_tokens",
    description: "KV cells in use.",
    read: ({ status }) => status.stats?.kvTokensUsed ?? 0,
  },
  {
    name: "plateau.arena.pool_bytes",
    description: "The size of all scratch arenas.",
    read: ({ status }) => status.plan.scratch_bytes,
  },
  {
    name: "plateau.arena.used_bytes",
    description: "Scratch bytes in use.",
    read: ({ status }) => status.stats?.scratchBytesUsed ?? 0,
  },
  {
    name: "plateau.engine.loaded",
    description: "1 while the engine is loaded and ready.",
    read: ({ status }) => Number(status.state === "ready"),
  },
  {
    name: "plateau.engine.slots_used",
    description: "Sequences that are running.",
    read: ({ status }) => status.stats?.slotsUsed ?? 0,
  },
  {
    name: "plateau.engine.restarts",
    description: "Engine restarts, by cause.",
    counter: true,
    read: ({ status }) => labelled("cause", status.restarts),
  },
  {
    name: "plateau.engine.runs",
    description: "Jobs and batch rows that the engine is done with, by outcome.",
    counter: true,
    read: (report) => labelled("outcome", report.finished),
  },
  {
    name: "plateau.tokens",
    description: "Tokens of completed jobs and rows. Cached tokens are part of the input.",
    counter: true,
    read: (report) =>
      labelled("type", {
        input: report.inputTokens,
        output: report.outputTokens,
        cached: report.cachedTokens,
      }),
  },
  {
    name: "plateau.tokens_per_second",
    description: "Tokens generated a second, over the last 10 seconds.",
    read: (report) => report.tokensPerSecond,
  },
];

const OF_THE_FLEET: Definition<FleetReading>[] = [
  {
    name: "plateau.backlog",
    description: "Waiting, prioritized, delayed and active items in all of a model's queues. Scale on this.",
    read: ({ queues }) => [...backlogByModel(queues)].map(([model, owed]) => [owed, { model }]),
  },
  {
    name: "plateau.workers",
    description: "Live workers.",
    read: ({ queues, workers }) =>
      [...new Set(queues.map(({ model }) => model))].map((model) => [
        workers.filter((worker) => worker.model === model).length,
        { model },
      ]),
  },
  {
    name: "plateau.queue.depth",
    description: "Items in a queue, by state.",
    read: ({ queues }) =>
      queues.flatMap(({ model, kind, counts }): Series => {
        return OWED_STATES.map((state) => [counts[state], { model, queue: kind, state }]);
      }),
  },
  {
    name: "plateau.queue.oldest_seconds",
    description: "How long the oldest item has waited for a worker.",
    read: ({ queues }) =>
      queues.map(({ model, kind, oldestSeconds }) => [oldestSeconds, { model, queue: kind }]),
  },
  {
    name: "plateau.webhooks.pending",
    description: "Events that are being sent, or wait for a retry.",
    read: (reading) => reading.webhooksPending,
  },
];

function headOf({ name, description }: { name: string; description: string }) {
  return {
    descriptor: { name, description, unit: "", valueType: ValueType.DOUBLE },
    aggregationTemporality: AggregationTemporality.CUMULATIVE,
  };
}

export function metricsOf(reading: FleetReading): MetricData[] {
  const endTime = millisToHrTime(reading.at);
  const points = <T>(series: Series<T>, since: number, shared: Attributes = {}) =>
    series.map(([value, labels]) => {
      return { value, attributes: { ...shared, ...labels }, startTime: millisToHrTime(since), endTime };
    });
  const perWorker = <T>(read: (report: WorkerReport) => Series<T>) =>
    reading.workers.flatMap(({ id, model, report }) =>
      points(read(report), report.startedAt, { model, worker: id }),
    );
  const asSeries = (value: number | Series): Series => (typeof value === "number" ? [[value]] : value);

  const ofWorkers = OF_A_WORKER.map((metric): MetricData => {
    const body = { ...headOf(metric), dataPoints: perWorker((report) => asSeries(metric.read(report))) };
    return metric.counter
      ? { ...body, dataPointType: DataPointType.SUM, isMonotonic: true }
      : { ...body, dataPointType: DataPointType.GAUGE };
  });
  const ofFleet = OF_THE_FLEET.map((metric): MetricData => {
    const dataPoints = points(asSeries(metric.read(reading)), reading.at);
    return { ...headOf(metric), dataPointType: DataPointType.GAUGE, dataPoints };
  });
  const firstToken: MetricData = {
    ...headOf({
      name: "plateau.time_to_first_token_seconds",
      description: "From the engine's receiving a job to its first token.",
    }),
    dataPointType: DataPointType.HISTOGRAM,
    dataPoints: perWorker(({ firstToken: { counts, sumSeconds } }) => {
      const buckets = { boundaries: FIRST_TOKEN_BOUNDS_SECONDS, counts };
      return [[{ buckets, sum: sumSeconds, count: counts.reduce((sum, count) => sum + count, 0) }]];
    }),
  };
  return [...ofFleet, ...ofWorkers, firstToken].filter((metric) => metric.dataPoints.length > 0);
}
