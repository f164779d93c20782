// A worker: one engine, a consumer for each of its queues, and a heartbeat. It holds no state.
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
import { Models } from "../queue/models.js";
import { Notices } from "../queue/notices.js";
import { Queues } from "../queue/queues.js";
import { Sweeper } from "../queue/sweeper.js";
import { Workers } from "../queue/workers.js";
import type { Runner } from "../runner/runner.js";
import { WorkerMeter } from "../telemetry/worker-meter.js";
import { applicationHandler } from "./application-handler.js";
import type { WorkerContext } from "./context.js";
import { controlHandler } from "./control-handler.js";
import { jobHandler } from "./job-handler.js";
import { rowHandler } from "./row-handler.js";

export interface WorkerOptions {
  limits: Limits;
  lockMs: number;
  /** How many jobs of each queue may wait in the engine. They fill a slot at once, and keep a shared prefix alive. */
  lookAhead?: number;
  /** An application's own queues, to serve beside the model's three. */
  applicationQueues: QueueAddress[];
  /** Written on every heartbeat, and removed at the end, for a probe to look at. */
  readyFile?: string;
}

/** Of requests, over all queues. They take several times their size once they are parsed and tokenized. */
const MOST_HELD_BYTES = 16 * 2 ** 20;
const HEARTBEAT_MS = 1000;
/** The API sweeps far more often. This is for a fleet that has none up. */
const SWEEP_MS = 2000;
/** BullMQ's calls wait for ever while Redis is away, and locks that lapse hand the jobs back anyway. */
const HAND_BACK_MS = 3000;

export class Worker {
  readonly id = newId("worker");
  readonly #queues: Queues;
  readonly #sweeper: Sweeper;
  readonly #consumers: Consumer[];
  readonly #beating: Promise<void>;
  readonly #stopped = new AbortController();
  #draining = false;

  /** `redis` is a patient connection. The caller closes it, and the runner, after `drain`. */
  static async start(redis: Redis, runner: Runner, log: Logger, options: WorkerOptions): Promise<Worker> {
    const { limits, lockMs, lookAhead = Math.max(runner.model.slots, 4) } = options;
    const mostBytes = MOST_HELD_BYTES / (1 + options.applicationQueues.length);
    const hasRoomForJob: WorkerContext["hasRoomForJob"] = ({ waiting, bytes }) =>
      waiting < lookAhead && bytes < mostBytes;
    const notices = await Notices.open(redis, { progress: false });
    await new Models(redis).register(runner.model);
    const worker = new Worker(
      { runner, redis, notices, meter: new WorkerMeter(), limits, log, lockMs, hasRoomForJob },
      options,
    );
    await worker.#beat();
    return worker;
  }

  private constructor(
    private readonly context: WorkerContext,
    private readonly options: WorkerOptions,
  ) {
    const { redis, runner, log } = context;
    this.#queues = new Queues(redis);
    // Opening a queue sets the length of its events stream.
    for (const kind of QUEUE_KINDS) this.#queues.get(kind, runner.model.name);
    const handlers = [
      controlHandler(context),
      jobHandler(context),
      rowHandler(context),
      ...options.applicationQueues.map((queue) => applicationHandler(context, queue)),
    ];
    this.#consumers = handlers.map((handler) => new Consumer(context, handler));
    this.#sweeper = new Sweeper(redis, this.#queues, log);
    void this.#sweeper.repeat(SWEEP_MS);
    this.#beating = this.#keepBeating();
  }

  /** Lets running jobs finish until `deadline` aborts, and hands back the rest. */
  async drain(deadline: AbortSignal): Promise<void> {
    this.#draining = true;
    this.#sweeper.close();
    const overdue = new Promise((resolve) => {
      const wait = () => setTimeout(resolve, HAND_BACK_MS).unref();
      if (deadline.aborted) wait();
      else deadline.addEventListener("abort", wait);
    });
    await Promise.race([this.#leave(deadline), overdue]);
    this.#stopped.abort();
    this.context.notices.close();
    if (this.options.readyFile) await rm(this.options.readyFile, { force: true });
  }

  async #leave(deadline: AbortSignal): Promise<void> {
    await Promise.all(this.#consumers.map((consumer) => consumer.drain(deadline)));
    this.#stopped.abort();
    await this.#beating;
    await new Workers(this.context.redis).leave(this.id);
    await this.#queues.close();
  }

  async #keepBeating(): Promise<void> {
    const { signal } = this.#stopped;
    while (await sleep(HEARTBEAT_MS, true, { signal }).catch(() => false)) {
      await this.#beat().catch((error) => this.context.log.warn(`A heartbeat failed: ${messageOf(error)}`));
    }
  }

  async #beat(): Promise<void> {
    const { redis, runner, meter } = this.context;
    const report = meter.report(runner.status());
    const entry = { id: this.id, model: runner.model.name, host: hostname(), pid: process.pid, report };
    await Promise.all([
      new Workers(redis).beat({ ...entry, draining: this.#draining }),
      new Models(redis).registerIfMissing(runner.model),
    ]);
    if (this.options.readyFile) await writeFile(this.options.readyFile, this.id);
  }
}
