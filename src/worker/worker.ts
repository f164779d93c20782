// A worker: its models, a consumer for each of their queues, and a heartbeat. It holds no state.
import { once } from "node:events";
import { rm, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { Consumer } from "../queue/consumer.js";
import { readDepth } from "../queue/depth.js";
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
  /** How many jobs of each queue and owner may wait in the engine. They fill a slot at once, and keep a shared prefix alive. */
  lookAhead?: number;
  /** An application's own queues, to serve beside each model's three. */
  applicationQueues: QueueAddress[];
  /** Written on every heartbeat, and removed while no engine can be loaded and at the end, for a probe to look at. */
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

/** For the API, which does not know of them. One that Redis refuses to show is left out, as it must not stop the heartbeat. */
async function readQueues(redis: Redis, queues: QueueAddress[]) {
  const read = async (queue: QueueAddress) => ({ ...queue, ...(await readDepth(redis, queue)) });
  return (await Promise.all(queues.map((queue) => read(queue).catch(() => [])))).flat();
}

/** `redis` is a patient connection. The caller closes it, and the runners, after `drain`. */
export async function runWorker(
  redis: Redis,
  runners: Runner[],
  log: Logger,
  options: WorkerOptions,
): Promise<Worker> {
  const { limits, lockMs, applicationQueues, readyFile } = options;
  const draining = new AbortController();
  const stopped = new AbortController();
  const { notices, queues, models, workers } = await openStore(redis, { progress: false });
  for (const { model } of runners) {
    await models.register(model);
    // Opening a queue sets the length of its events stream.
    for (const kind of QUEUE_KINDS) queues.get(kind, model.name);
  }
  new Sweeper(redis, queues, log).repeat(SWEEP_MS, draining.signal);

  const shared = {
    quarantine: new Quarantine(),
    redis,
    notices,
    limits,
    log,
    lockMs,
    modelCount: runners.length,
  };
  const mostBytes = MOST_HELD_BYTES / (runners.length + applicationQueues.length);
  // To the fleet, each model is a worker of its own.
  const members = runners.map((runner): WorkerContext & { id: string } => {
    const { lookAhead = Math.max(runner.model.slots, 4) } = options;
    return {
      ...shared,
      id: newId("worker"),
      runner,
      meter: new WorkerMeter(runner.model.name),
      peers: new Peers(runner, { models, workers }, log),
      lookAhead: { items: lookAhead, bytes: mostBytes },
      canWork: () => runner.status().state !== "unavailable",
    };
  });
  const whole = { ...shared, canWork: () => members.some((member) => member.canWork()) };
  const consumers = [
    ...members.flatMap((member) =>
      [controlHandler, jobHandler, rowHandler].map((handlerOf) => new Consumer(member, handlerOf(member))),
    ),
    ...applicationQueues.map((queue) => new Consumer(whole, applicationHandler(members, queue))),
  ];

  async function beatOf({ id, runner, meter, peers }: (typeof members)[number]): Promise<void> {
    const entry = { id, model: runner.model.name, serves: runner.model, host: hostname(), pid: process.pid };
    const state = { report: meter.report(runner.status()), draining: draining.signal.aborted };
    await Promise.all([
      workers.beat({ ...entry, ...state, applicationQueues: await readQueues(redis, applicationQueues) }),
      models.registerIfMissing(runner.model),
      peers.beat(),
    ]);
  }

  async function beat(): Promise<void> {
    await Promise.all(members.map(beatOf));
    const ids = members.map(({ id }) => id).join("\n");
    if (readyFile) await (whole.canWork() ? writeFile(readyFile, ids) : rm(readyFile, { force: true }));
    for (const consumer of consumers) consumer.wake();
  }
  await beat();
  const warn = (error: unknown) => log.warn(`A heartbeat failed: ${messageOf(error)}`);
  const beating = repeat(HEARTBEAT_MS, stopped.signal, () => beat().catch(warn));

  async function leave(deadline: AbortSignal): Promise<void> {
    await Promise.all(consumers.map((consumer) => consumer.drain(deadline)));
    stopped.abort();
    await beating;
    await Promise.all(members.map(({ id }) => workers.leave(id)));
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
