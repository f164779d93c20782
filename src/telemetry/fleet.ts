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
  /** The age of the item that workers have held longest. */
  oldestActiveSeconds: number;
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

/**
 * Redis shows a job as active from when a worker takes it, though it may wait inside that worker for long. `inside` is
 * what each live worker of the queue reports. With none, the active jobs are a dead worker's, and all of them wait.
 */
function withWaitsInside<Queue extends QueueDepth>(queue: Queue, inside: Waiting[], now: number) {
  const { counts, oldestSeconds, oldestActiveSeconds } = queue;
  const waits =
    inside.length > 0 ? inside : [{ count: counts.active, since: now - 1000 * oldestActiveSeconds }];
  // A report may be a second older than the counts.
  const waitingInWorkers = Math.min(
    counts.active,
    sumOf(waits, ({ count }) => count),
  );
  const ages = waitingInWorkers > 0 ? waits.map(({ since }) => (now - (since ?? now)) / 1000) : [];
  return { ...queue, oldestSeconds: Math.max(oldestSeconds, ...ages), waitingInWorkers };
}

function waitingFor(queue: ApplicationQueueDepth, workers: FleetWorker[]): Waiting[] {
  return workers
    .flatMap(({ applicationQueues }) => applicationQueues)
    .flatMap(({ prefix, name, waiting }) => (prefix === queue.prefix && name === queue.name ? waiting : []));
}

function applicationQueueOf(queue: ApplicationQueueDepth, workers: FleetWorker[], now: number) {
  // A process with several models reports as one worker for each, and each of those has the whole queue's waits.
  const processesOf = (some: FleetWorker[]) => [
    ...new Map(some.map((each) => [`${each.pid} ${each.host}`, each])).values(),
  ];
  const takers = processesOf(workers.filter(takesWork));
  return {
    ...withWaitsInside(queue, waitingFor(queue, processesOf(workers)), now),
    workers: waitingFor(queue, takers).length,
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
    const inside = workersOf(queue.model).map(({ waiting }) => waiting);
    return queue.kind === "jobs" ? withWaitsInside(queue, inside, at) : { ...queue, waitingInWorkers: 0 };
  });
  const applicationQueues = parts.applicationQueues.map((queue) => applicationQueueOf(queue, workers, at));

  const models = parts.models.map(({ name, task, context }) => {
    const own = queues.filter(({ model }) => model === name);
    const ofJobs = own.filter(({ kind }) => kind === "jobs");
    // If the model's workers no longer serve a queue, more of them would not shorten it.
    const feedsIt = (queue: ApplicationQueueDepth) =>
      workersOf(name).length > 0
        ? waitingFor(queue, workersOf(name)).length > 0
        : queue.models.includes(name);
    const fed = applicationQueues.filter(feedsIt);
    const pendingRows = parts.pendingRows.filter(({ model }) => model === name);
    return {
      ...{ name, task, context },
      workers: workersOf(name).filter(takesWork).length,
      draining: workersOf(name).filter(({ draining }) => draining).length,
      /** Those that have not ended. Direct calls are among the jobs, and an application's jobs are not. */
      jobs: sumOf(ofJobs, owedBy),
      jobsRunning: sumOf(ofJobs, ({ counts, waitingInWorkers }) => counts.active - waitingInWorkers),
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
    longestWaitSeconds: Math.max(
      0,
      ...models.map(({ longestWaitSeconds }) => longestWaitSeconds),
      ...applicationQueues.map(({ oldestSeconds }) => oldestSeconds),
    ),
    /** The weights that are served under each name of a model or adapter. More than one is a mixed fleet. */
    weights: [...served].map(([name, fingerprints]) => ({ name, fingerprints })),
    webhooksPending: parts.webhooksPending,
  };
}
