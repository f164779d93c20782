// Adds jobs straight to the queue in Redis, with the API's checks and limits but no API process.
import type { Redis } from "ioredis";
import { DEFAULT_OWNER, OWNER } from "../protocol/job.js";
import { submitJob } from "../queue/intake.js";
import { type Job, type JobRecord, jobOf } from "../queue/job-record.js";
import { Jobs } from "../queue/jobs.js";
import { PREFIX } from "../queue/keys.js";
import { Models } from "../queue/models.js";
import { Notices } from "../queue/notices.js";
import { readPolicy } from "../queue/policy.js";
import { Queues } from "../queue/queues.js";
import { asOutage, connectRedis } from "../queue/redis.js";
import { type JobSubmission, parseSubmission } from "../queue/submission.js";
import { AttemptLog, deliveryOf } from "../webhook/delivery.js";

export interface ProducerOptions {
  /** A redis:// or rediss:// URL, or the path of a unix socket. */
  redis: string;
  /** Whose jobs these are. An API key of the same owner sees them. */
  owner?: string;
}

export interface ProducerSubmitOptions {
  idempotencyKey?: string;
  /** A W3C trace context for the job's trace to continue. */
  traceparent?: string;
}

export class Producer implements AsyncDisposable {
  readonly #redis: Redis;
  readonly #notices: Notices;
  readonly #owner: string;
  readonly #queues: Queues;
  readonly #models: Models;
  readonly #jobs: Jobs;

  static async connect({ redis: url, owner = DEFAULT_OWNER }: ProducerOptions): Promise<Producer> {
    if (!OWNER.test(owner)) throw new RangeError("owner must be 1 to 64 letters, digits or any of _ . @ -");
    const redis = await connectRedis(url, "fail-fast");
    return new Producer(redis, await Notices.open(redis), owner);
  }

  private constructor(redis: Redis, notices: Notices, owner: string) {
    this.#redis = redis;
    this.#notices = notices;
    this.#owner = owner;
    this.#queues = new Queues(redis);
    this.#models = new Models(redis);
    this.#jobs = new Jobs(redis, this.#queues, notices);
  }

  /** Throws the PlateauError that the API would answer with. A webhook's address is judged at delivery. */
  submit(job: JobSubmission, { idempotencyKey, traceparent }: ProducerSubmitOptions = {}): Promise<Job> {
    return this.#show(async () => {
      const policy = await readPolicy(this.#redis);
      const caller = { owner: this.#owner, carrier: { traceparent }, idempotencyKey };
      const parts = { redis: this.#redis, queues: this.#queues, models: this.#models };
      return (await submitJob(parts, parseSubmission(job, policy.limits, caller), policy)).record;
    });
  }

  get(id: string): Promise<Job> {
    return this.#show(() => this.#jobs.get(this.#owner, id));
  }

  /** Resolves once the job has ended, whichever way. Aborting stops the wait and not the job. */
  async wait(id: string, { signal }: { signal?: AbortSignal } = {}): Promise<Job> {
    const job = await this.#show(() => this.#jobs.wait(this.#owner, id, Number.POSITIVE_INFINITY, signal));
    signal?.throwIfAborted();
    return job;
  }

  cancel(id: string): Promise<Job> {
    return this.#show(() => this.#jobs.cancel(this.#owner, id));
  }

  async close(): Promise<void> {
    await this.#queues.close();
    this.#notices.close();
    this.#redis.disconnect();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #show(find: () => Promise<JobRecord>): Promise<Job> {
    try {
      const record = await find();
      const attempts = record.webhookUrl && (await new AttemptLog(this.#redis, PREFIX).read(record.id));
      return jobOf(record, attempts ? deliveryOf(record.id, attempts) : null);
    } catch (error) {
      throw asOutage(error) ?? error;
    }
  }
}
