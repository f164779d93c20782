// One reading of all workers and queues. Metrics and the status page are both views of it.
import type { Queue } from "bullmq";
import type { ServedModel } from "../runner/runner.js";
import { WORKER_REPORT_VERSION, type WorkerReport } from "./worker-meter.js";

export interface FleetWorker {
  id: string;
  model: string;
  serves?: ServedModel;
  report: WorkerReport;
}

interface FleetQueue {
  model: string;
  kind: "jobs" | "chunks" | "control";
  queue: Queue;
}

/** Active work counts as owed: when its worker is dead, only a new worker recovers it. */
export const OWED_STATES = ["waiting", "prioritized", "delayed", "active"] as const;

export interface QueueReading {
  model: string;
  kind: FleetQueue["kind"];
  counts: Record<(typeof OWED_STATES)[number], number>;
  /** How long the oldest item has waited for a worker; 0 when none waits. */
  oldestSeconds: number;
}

export interface FleetReading {
  at: number;
  workers: FleetWorker[];
  queues: QueueReading[];
  webhooksPending: number;
  /** The weights that are served under each name of a model or adapter. More than one is a mixed fleet. */
  weights: { name: string; fingerprints: string[] }[];
}

// BullMQ scores an item by priority * 2^32 plus a counter, so the first of each priority is its oldest.
const OLDEST_LUA = `
local oldest
local function consider(id)
  local at = id and tonumber(redis.call("HGET", ARGV[1] .. id, "timestamp"))
  if at and (not oldest or at < oldest) then oldest = at end
end
consider(redis.call("LINDEX", KEYS[1], -1))
local priority = 0
for _ = 1, 32 do
  local from = string.format("%.0f", priority * 2 ^ 32)
  local head = redis.call("ZRANGEBYSCORE", KEYS[2], from, "+inf", "WITHSCORES", "LIMIT", 0, 1)
  if not head[1] then break end
  consider(head[1])
  priority = math.floor(tonumber(head[2]) / 2 ^ 32) + 1
end
return oldest`;

async function readQueue({ model, kind, queue }: FleetQueue, now: number): Promise<QueueReading> {
  const client = await queue.getBackend().client;
  client.defineCommand("plateauOldest", { numberOfKeys: 2, lua: OLDEST_LUA });
  const [counts, oldestAt] = await Promise.all([
    queue.getJobCounts(...OWED_STATES),
    client.runCommand("plateauOldest", [queue.toKey("wait"), queue.toKey("prioritized"), queue.toKey("")]),
  ]);
  const { waiting = 0, prioritized = 0, delayed = 0, active = 0 } = counts;
  const oldestSeconds = typeof oldestAt === "number" ? Math.max(0, now - oldestAt) / 1000 : 0;
  return { model, kind, counts: { waiting, prioritized, delayed, active }, oldestSeconds };
}

export function fingerprintsByName(models: ServedModel[]): Map<string, string[]> {
  const byName = new Map<string, string[]>();
  for (const [name, fingerprint] of models.flatMap((model) => Object.entries(model.fingerprints))) {
    byName.set(name, [...new Set(byName.get(name)).add(fingerprint)].sort());
  }
  return byName;
}

export async function takeReading(
  workers: FleetWorker[],
  queues: FleetQueue[],
  webhooksPending: number,
): Promise<FleetReading> {
  const at = Date.now();
  const newer = workers.find((worker) => worker.report.version !== WORKER_REPORT_VERSION);
  if (newer) {
    throw new Error(
      `Worker ${newer.id} reports in version ${newer.report.version}, and this API reads version ` +
        `${WORKER_REPORT_VERSION}. Upgrade the API first.`,
    );
  }
  const served = fingerprintsByName(workers.flatMap(({ serves }) => serves ?? []));
  return {
    at,
    workers,
    weights: [...served].map(([name, fingerprints]) => ({ name, fingerprints })),
    webhooksPending,
    queues: await Promise.all(queues.map((queue) => readQueue(queue, at))),
  };
}

/** The figure to scale workers on: all work that a model's queues hold. */
export function backlogByModel(queues: QueueReading[]): Map<string, number> {
  const backlog = new Map<string, number>();
  for (const { model, counts } of queues) {
    const owed = OWED_STATES.reduce((sum, state) => sum + counts[state], 0);
    backlog.set(model, (backlog.get(model) ?? 0) + owed);
  }
  return backlog;
}
