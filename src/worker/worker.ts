// A worker: its models, a consumer for each of their queues, and a heartbeat. It holds no state.
import { once } from "node:events";
import { rm, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { WORKER_PLAN } from "../protocol/process-plan.js";
import { registerQueues } from "../queue/application-queues.js";
import { openBroker } from "../queue/broker.js";
import { Consumer, type Handler } from "../queue/consumer/consumer.js";
import { newId } from "../queue/ids.js";
import { Sweeper } from "../queue/job/sweeper.js";
import type { QueueAddress } from "../queue/keys.js";
import { presenceChannel } from "../queue/workers.js";
import type { Supervisor } from "../runner/supervisor/supervisor.js";
import { repeat } from "../system/repeat.js";
import { WorkerMeter } from "../telemetry/worker-meter.js";
import { applicationSource } from "./application-source.js";
import { controlSource } from "./control-source.js";
import { jobSource } from "./job-source.js";
import { Peers } from "./peers.js";
import { rowSource } from "./row-source.js";
import { storedFiles } from "./stored-files.js";
import { TaskHandler, type WorkerModel } from "./task.js";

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

/** The text of the requests that a worker may take. Parsed and tokenized, a request is up to four times as large. */
const REQUEST_TEXT_BYTES = WORKER_PLAN.requests_bytes / 4;
const HEARTBEAT_MS = 1000;
/** The API sweeps far more often. This is for a fleet that has none up. */
const SWEEP_MS = 2000;
/** BullMQ's calls wait for ever while Redis is away, and locks that lapse hand the jobs back anyway. */
const HAND_BACK_MS = 3000;

export interface Worker {
  /** Lets running jobs finish until `deadline` aborts, and hands back the rest. */
  drain(deadline: AbortSignal): Promise<void>;
}

const canWork = ({ runner }: WorkerModel) => runner.status().state !== "unavailable";

/** `redis` is a patient connection. The caller closes it, and the runners, after `drain`. */
export async function runWorker(
  redis: Redis,
  runners: Supervisor[],
  log: Logger,
  options: WorkerOptions,
): Promise<Worker> {
  const { limits, lockMs, applicationQueues, readyFile } = options;
  const draining = new AbortController();
  const stopped = new AbortController();
  const broker = await openBroker(redis, { progress: false });
  const { notices, queues, models, workers } = broker;
  for (const { model } of runners) await models.register(model);
  new Sweeper(redis, queues, log).repeat(SWEEP_MS, notices, draining.signal);

  const members = runners.map(
    (runner): WorkerModel => ({
      id: newId("worker"),
      runner,
      meter: new WorkerMeter(runner.model.name),
      peers: new Peers(runner, { models, workers }, log),
    }),
  );
  await Promise.all(members.map(({ id }) => notices.showPresence(presenceChannel(id))));
  const handler = new TaskHandler(members, log, storedFiles(broker));
  const context = { handler, redis, notices, limits, log, lockMs };
  // Each queue has a fixed part of the bytes, so that no queue can keep another from being read.
  const jobBytes = REQUEST_TEXT_BYTES / 2 / (members.length + applicationQueues.length);
  const otherBytes = REQUEST_TEXT_BYTES / 4 / members.length;
  const lookAheadOf = (served: WorkerModel[]) => ({
    items: options.lookAhead ?? Math.max(4, ...served.map(({ runner }) => runner.model.slots)),
    bytes: jobBytes,
  });
  const consume = (served: WorkerModel[], source: Handler) =>
    new Consumer({ ...context, canWork: () => served.some(canWork) }, source);
  const consumers = [
    ...members.flatMap((member) => [
      consume([member], controlSource(context, member, otherBytes)),
      consume([member], jobSource(context, member, lookAheadOf([member]))),
      consume([member], rowSource(context, member, otherBytes)),
    ]),
    ...applicationQueues.map((queue) =>
      consume(members, applicationSource(context, queue, lookAheadOf(members))),
    ),
  ];

  async function beatOf(member: WorkerModel): Promise<void> {
    const { id, runner, meter, peers } = member;
    const entry = { id, model: runner.model.name, serves: runner.model, host: hostname(), pid: process.pid };
    const state = { report: meter.report(runner.status()), draining: draining.signal.aborted };
    const waits = {
      waiting: handler.waiting(member),
      applicationQueues: applicationQueues.map((queue) => ({
        ...queue,
        waiting: handler.waiting(queue.name),
      })),
    };
    const { isNew, offers } = await workers.beat({ ...entry, ...state, ...waits });
    if (isNew) {
      await models.register(runner.model, "if missing");
      await registerQueues(redis, runner.model.name, applicationQueues);
    }
    peers.beat(offers);
  }

  async function beat(): Promise<void> {
    await Promise.all(members.map(beatOf));
    const ids = members.map(({ id }) => id).join("\n");
    if (readyFile) await (members.some(canWork) ? writeFile(readyFile, ids) : rm(readyFile, { force: true }));
    for (const consumer of consumers) consumer.wake();
  }
  await beat();
  const warn = (error: unknown) => log.warn(`A heartbeat failed: ${messageOf(error)}`);
  const beating = repeat(HEARTBEAT_MS, stopped.signal, () => beat().catch(warn));

  async function leave(deadline: AbortSignal): Promise<void> {
    // This heartbeat tells the fleet of the drain at once.
    await Promise.all([beat().catch(warn), ...consumers.map((consumer) => consumer.drain(deadline))]);
    stopped.abort();
    await beating;
    await Promise.all(members.map(({ id }) => workers.leave(id)));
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
