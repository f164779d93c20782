// One reading of all workers and queues. Metrics and the status page are both views of it, and it names no owner.
import type { ServedModel } from "../runner/runner.js";
import { WORKER_REPORT_VERSION, type WorkerReport } from "./worker-meter.js";

/** Active work counts as owed: when its worker is dead, only a new worker recovers it. */
export const OWED_STATES = ["waiting", "prioritized", "delayed", "active"] as const;

export interface QueueDepth {
  counts: Record<(typeof OWED_STATES)[number], number>;
  /** How long the oldest item has waited for a worker; 0 when none waits. */
  oldestSeconds: number;
}

export interface QueueReading extends QueueDepth {
  model: string;
  kind: "jobs" | "chunks" | "control";
}

export interface ApplicationQueueReading extends QueueDepth {
  prefix: string;
  name: string;
}

export interface FleetWorker {
  id: string;
  model: string;
  host: string;
  pid: number;
  serves: ServedModel;
  applicationQueues: ApplicationQueueReading[];
  report: WorkerReport;
}

interface FleetParts {
  workers: FleetWorker[];
  queues: QueueReading[];
  pendingRows: { model: string; rows: number }[];
  webhooksPending: number;
}

export interface FleetReading extends Omit<FleetParts, "pendingRows"> {
  at: number;
  /** Those that a live worker serves. */
  applicationQueues: ApplicationQueueReading[];
  /** The requests of each model that have not ended. Direct calls are among the jobs. */
  backlog: { model: string; jobs: number; rows: number }[];
  /** The weights that are served under each name of a model or adapter. More than one is a mixed fleet. */
  weights: { name: string; fingerprints: string[] }[];
}

export function owedBy({ counts }: QueueDepth): number {
  return OWED_STATES.reduce((sum, state) => sum + counts[state], 0);
}

export function fingerprintsByName(models: ServedModel[]): Map<string, string[]> {
  const byName = new Map<string, string[]>();
  for (const [name, fingerprint] of models.flatMap((model) => Object.entries(model.fingerprints))) {
    byName.set(name, [...new Set(byName.get(name)).add(fingerprint)].sort());
  }
  return byName;
}

export function readingOf({ workers, queues, pendingRows, webhooksPending }: FleetParts): FleetReading {
  const newer = workers.find((worker) => worker.report.version !== WORKER_REPORT_VERSION);
  if (newer) {
    throw new Error(
      `Worker ${newer.id} reports in version ${newer.report.version}, and this API reads version ` +
        `${WORKER_REPORT_VERSION}. Upgrade the API first.`,
    );
  }
  const served = fingerprintsByName(workers.map(({ serves }) => serves));
  const reported = workers.flatMap(({ applicationQueues }) => applicationQueues);
  const rowsOf = (name: string) =>
    pendingRows.reduce((sum, { model, rows }) => sum + (model === name ? rows : 0), 0);
  return {
    at: Date.now(),
    workers,
    queues,
    webhooksPending,
    applicationQueues: [
      ...new Map(reported.map((queue) => [`${queue.prefix}:${queue.name}`, queue])).values(),
    ],
    backlog: queues
      .filter(({ kind }) => kind === "jobs")
      .map((queue) => ({ model: queue.model, jobs: owedBy(queue), rows: rowsOf(queue.model) })),
    weights: [...served].map(([name, fingerprints]) => ({ name, fingerprints })),
  };
}

/** The figure to scale workers on: all work that a model's queues hold. */
export function backlogByModel(queues: QueueReading[]): Map<string, number> {
  const backlog = new Map<string, number>();
  for (const queue of queues) backlog.set(queue.model, (backlog.get(queue.model) ?? 0) + owedBy(queue));
  return backlog;
}
