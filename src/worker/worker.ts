// A worker: one engine, a consumer on each of its model's three queues, and a heartbeat. It holds no state.
import { rm, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { newId } from "../queue/ids.js";
import { QUEUE_KINDS } from "../queue/keys.js";
import { Models } from "../queue/models.js";
import { Notices } from "../queue/notices.js";
import { Queues } from "../queue/queues.js";
import { Sweeper } from "../queue/sweeper.js";
import { Workers } from "../queue/workers.js";
import type { Runner } from "../runner/runner.js";
import { WorkerMeter } from "../telemetry/worker-meter.js";
import { consumeChunks } from "./chunk-worker.js";
import type { Consumer, WorkerContext } from "./consumer.js";
import { consumeControl } from "./control-consumer.js";
import { JobConsumer } from "./job-consumer.js";

export interface WorkerOptions {
  limits: Limits;
  lockMs: number;
  lookAhead?: number;
  /** Written on every heartbeat, and removed at the end, for a probe to look at. */
  readyFile?: string;
}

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
    const { limits, lockMs } = options;
    const notices = await Notices.open(redis, { progress: false });
    await new Models(redis).register(runner.model);
    const worker = new Worker(
      { runner, redis, notices, meter: new WorkerMeter(), limits, log, lockMs },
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
    this.#consumers = [
      consumeControl(context),
      new JobConsumer(context, options.lookAhead),
      consumeChunks(context),
    ];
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
