// One reading of all workers and queues. Metrics and the status page are both views of it, and it names no owner.
import type { ServedModel } from "../runner/runner.js";
import { WORKER_REPORT_VERSION, type WorkerReport } from "./worker-meter.js";

/** Active work counts as owed: when its worker is dead, only a new worker recovers it. */
export const OWED_STATES = ["waiting", "prioritized", "delayed", "active"] as const;

export interface QueueDepth {
  counts: Record<(typeof OWED_STATES)[number], number>;
  paused: boolean;
  /** The items that workers hold or could take now. It leaves out those that are paused, or delayed until later. */
  backlog: number;
  /** How long the oldest item has waited to start; 0 when none waits. */
  oldestSeconds: number;
}

export interface QueueReading extends QueueDepth {
  model: string;
  kind: "jobs" | "chunks" | "control";
}

export interface ApplicationQueueDepth extends QueueDepth {
  prefix: string;
  name: string;
  /** Those whose workers have served it. */
  models: string[];
  /** Why Redis would not show it. Its figures are then 0. */
  error: string | null;
}

/** The jobs that a worker has taken from a queue, and that its engine has yet to admit. */
export interface Waiting {
  count: number;
  /** When the oldest began to wait. Null if none waits. */
  since: number | null;
}

export interface LostWorker {
  id: string;
  model: string;
  host: string;
  pid: number;
  /** The time of its last heartbeat. */
  lastSeenAt: number;
}

export interface FleetWorker extends LostWorker {
  serves: ServedModel;
  draining: boolean;
  waiting: Waiting;
  applicationQueues: { prefix: string; name: string; waiting: Waiting }[];
  report: WorkerReport;
}

interface FleetParts {
  models: Pick<ServedModel, "name" | "task" | "context">[];
  workers: { live: FleetWorker[]; dead: LostWorker[] };
  queues: QueueReading[];
  applicationQueues: ApplicationQueueDepth[];
  pendingRows: { model: string; rows: number }[];
  webhooksPending: number;
}

export type FleetReading = ReturnType<typeof readingOf>;

const sumOf = <T>(items: T[], read: (item: T) => number) => items.reduce((sum, item) => sum + read(item), 0);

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

const takesWork = ({ draining, report }: FleetWorker) => !draining && report.status.state !== "unavailable";

/** Redis shows a job as active from when a worker takes it, though it may wait inside that worker for long. */
function withWaitsInside<Queue extends QueueDepth>(queue: Queue, inside: Waiting[], now: number) {
  const ages = inside.map(({ since }) => (now - (since ?? now)) / 1000);
  return {
    ...queue,
    oldestSeconds: Math.max(queue.oldestSeconds, ...ages),
    /** Those of the active items that have not started. A report may be a second older than the counts. */
    waitingInWorkers: Math.min(
      queue.counts.active,
      sumOf(inside, ({ count }) => count),
    ),
  };
}

function checkReports(workers: FleetWorker[]): void {
  const newer = workers.find((worker) => worker.report.version !== WORKER_REPORT_VERSION);
  if (!newer) return;
  throw new Error(
    `Worker ${newer.id} reports in version ${newer.report.version}, and this API reads version ` +
      `${WORKER_REPORT_VERSION}. Upgrade the API first.`,
  );
}

export function readingOf(parts: FleetParts) {
  const { live: workers, dead } = parts.workers;
  checkReports(workers);
  const at = Date.now();
  const workersOf = (model: string) => workers.filter((worker) => worker.model === model);

  const queues = parts.queues.map((queue) => {
    const inside = queue.kind === "jobs" ? workersOf(queue.model).map(({ waiting }) => waiting) : [];
    return withWaitsInside(queue, inside, at);
  });
  const applicationQueues = parts.applicationQueues.map((queue) => {
    const partOf = (worker: FleetWorker) =>
      worker.applicationQueues.find(({ prefix, name }) => prefix === queue.prefix && name === queue.name);
    const inside = workers.flatMap((worker) => partOf(worker)?.waiting ?? []);
    // A process with several models reports as one worker for each.
    const takers = workers.filter((worker) => partOf(worker) && takesWork(worker));
    const processes = new Set(takers.map(({ host, pid }) => `${pid} ${host}`));
    return { ...withWaitsInside(queue, inside, at), workers: processes.size };
  });

  const models = parts.models.map(({ name, task, context }) => {
    const own = queues.filter(({ model }) => model === name);
    const ofJobs = own.filter(({ kind }) => kind === "jobs");
    const fed = applicationQueues.filter((queue) => queue.models.includes(name));
    const pendingRows = parts.pendingRows.filter(({ model }) => model === name);
    return {
      ...{ name, task, context },
      workers: workersOf(name).filter(takesWork).length,
      draining: workersOf(name).filter(({ draining }) => draining).length,
      /** Those that have not ended. Direct calls are among the jobs, and an application's jobs are not. */
      jobs: sumOf(ofJobs, owedBy),
      // The jobs of a dead worker are active until their locks lapse.
      jobsRunning:
        workersOf(name).length > 0
          ? sumOf(ofJobs, (queue) => queue.counts.active - queue.waitingInWorkers)
          : 0,
      rows: sumOf(pendingRows, ({ rows }) => rows),
      /** The figure to scale the model's workers on. */
      backlog: sumOf([...own, ...fed], ({ backlog }) => backlog),
      longestWaitSeconds: Math.max(0, ...[...ofJobs, ...fed].map(({ oldestSeconds }) => oldestSeconds)),
    };
  });

  const isReplaced = ({ model, lastSeenAt }: LostWorker) =>
    workersOf(model).some(({ report }) => report.startedAt > lastSeenAt);
  const served = fingerprintsByName(workers.map(({ serves }) => serves));
  return {
    ...{ at, models, workers, queues, applicationQueues },
    deadWorkers: dead.map((worker) => ({ ...worker, replaced: isReplaced(worker) })),
    longestWaitSeconds: Math.max(0, ...models.map(({ longestWaitSeconds }) => longestWaitSeconds)),
    /** The weights that are served under each name of a model or adapter. More than one is a mixed fleet. */
    weights: [...served].map(([name, fingerprints]) => ({ name, fingerprints })),
    webhooksPending: parts.webhooksPending,
  };
}
