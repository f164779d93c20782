// A worker: one engine, a consumer for each of its queues, and a heartbeat. It holds no state.
import { once } from "node:events";
import { rm, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { Consumer } from "../queue/consumer.js";
import type { QueueAddress } from "../queue/entry-source.js";
import { newId } from "../queue/ids.js";
import { QUEUE_KINDS } from "../queue/keys.js";
import { openStore } from "../queue/store.js";
import { Sweeper } from "../queue/sweeper.js";
import type { Runner } from "../runner/runner.js";
import { repeat } from "../system/repeat.js";
import { WorkerMeter } from "../telemetry/worker-meter.js";
import { applicationHandler } from "./application-handler.js";
import type { WorkerContext } from "./context.js";
import { controlHandler } from "./control-handler.js";
import { jobHandler } from "./job-handler.js";
import { Peers } from "./peers.js";
import { Quarantine } from "./quarantine.js";
import { rowHandler } from "./row-handler.js";

export interface WorkerOptions {
  limits: Limits;
  lockMs: number;
  /** How many jobs of each queue may wait in the engine. They fill a slot at once, and keep a shared prefix alive. */
  lookAhead?: number;
  /** An application's own queues, to serve beside the model's three. */
  applicationQueues: QueueAddress[];
  /** Written on every heartbeat, and removed while the engine cannot be loaded and at the end, for a probe to look at. */
  readyFile?: string;
}

/** Of requests, over all queues. They take several times their size once they are parsed and tokenized. */
const MOST_HELD_BYTES = 16 * 2 ** 20;
const HEARTBEAT_MS = 1000;
/** The API sweeps far more often. This is for a fleet that has none up. */
const SWEEP_MS = 2000;
/** BullMQ's calls wait for ever while Redis is away, and locks that lapse hand the jobs back anyway. */
const HAND_BACK_MS = 3000;

export interface Worker {
  /** Lets running jobs finish until `deadline` aborts, and hands back the rest. */
  drain(deadline: AbortSignal): Promise<void>;
}

/** `redis` is a patient connection. The caller closes it, and the runner, after `drain`. */
export async function runWorker(
  redis: Redis,
  runner: Runner,
  log: Logger,
  options: WorkerOptions,
): Promise<Worker> {
  const {
    limits,
    lockMs,
    applicationQueues,
    readyFile,
    lookAhead = Math.max(runner.model.slots, 4),
  } = options;
  const id = newId("worker");
  const meter = new WorkerMeter();
  const draining = new AbortController();
  const stopped = new AbortController();
  const { notices, queues, models, workers } = await openStore(redis, { progress: false });
  await models.register(runner.model);
  // Opening a queue sets the length of its events stream.
  for (const kind of QUEUE_KINDS) queues.get(kind, runner.model.name);
  new Sweeper(redis, queues, log).repeat(SWEEP_MS, draining.signal);

  const mostBytes = MOST_HELD_BYTES / (1 + applicationQueues.length);
  const hasRoomForJob: WorkerContext["hasRoomForJob"] = ({ waiting, bytes }) =>
    waiting < lookAhead && bytes < mostBytes;
  const canWork = () => runner.status().state !== "unavailable";
  const peers = new Peers(runner, { models, workers }, log);
  const quarantine = new Quarantine();
  const context = {
    runner,
    peers,
    quarantine,
    redis,
    notices,
    meter,
    limits,
    log,
    lockMs,
    hasRoomForJob,
    canWork,
  };
  const handlers = [controlHandler(context), jobHandler(context), rowHandler(context)];
  for (const queue of applicationQueues) handlers.push(applicationHandler(context, queue));
  const consumers = handlers.map((handler) => new Consumer(context, handler));

  async function beat(): Promise<void> {
    const entry = { id, model: runner.model.name, serves: runner.model, host: hostname(), pid: process.pid };
    const state = { report: meter.report(runner.status()), draining: draining.signal.aborted };
    await Promise.all([
      workers.beat({ ...entry, ...state }),
      models.registerIfMissing(runner.model),
      peers.beat(),
    ]);
    if (readyFile) await (canWork() ? writeFile(readyFile, id) : rm(readyFile, { force: true }));
    for (const consumer of consumers) consumer.wake();
  }
  await beat();
  const warn = (error: unknown) => log.warn(`A heartbeat failed: ${messageOf(error)}`);
  const beating = repeat(HEARTBEAT_MS, stopped.signal, () => beat().catch(warn));

  async function leave(deadline: AbortSignal): Promise<void> {
    await Promise.all(consumers.map((consumer) => consumer.drain(deadline)));
    stopped.abort();
    await beating;
    await workers.leave(id);
    await queues.close();
  }

  return {
    async drain(deadline) {
      draining.abort();
      const passed: Promise<unknown> = deadline.aborted ? Promise.resolve() : once(deadline, "abort");
      await Promise.race([leave(deadline), passed.then(() => sleep(HAND_BACK_MS, null, { ref: false }))]);
      stopped.abort();
      notices.close();
      if (readyFile) await rm(readyFile, { force: true });
    },
  };
}
