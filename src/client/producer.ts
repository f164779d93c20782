// Adds jobs straight to the queue in Redis, with the API's checks and limits but no API process.
import { json } from "node:stream/consumers";
import type { OperationUrl, Reply } from "../operations/registry.js";
import { DEFAULT_OWNER, OWNER } from "../protocol/job.js";
import { type Broker, openBroker } from "../queue/broker.js";
import { submitJob } from "../queue/job/intake.js";
import { Jobs, type JobsBroker } from "../queue/job/jobs.js";
import { jobOf } from "../queue/job/object.js";
import type { JobRecord } from "../queue/job/record.js";
import { parseSubmission } from "../queue/job/submission.js";
import { asOutage } from "../queue/outage.js";
import { readPolicy } from "../queue/policy.js";
import { connectRedis } from "../queue/redis/connect.js";
import { openFileStore } from "../store/backends/open.js";
import type { Job, JobId, JobSubmission } from "./typed-job.js";

export interface ProducerOptions {
  /** A redis:// or rediss:// URL, or the path of a unix socket. */
  redis: string;
  /** Whose jobs these are. An API key of the same owner sees them. */
  owner?: string;
  /** The APIs' --store. Without it, a result that has moved there is fetched through an API that is running. */
  store?: string;
}

export interface ProducerSubmitOptions {
  idempotencyKey?: string;
  /** A W3C trace context for the job's trace to continue. */
  traceparent?: string;
}

export class Producer implements AsyncDisposable {
  readonly #broker: JobsBroker;
  readonly #owner: string;

  static async connect({
    redis: url,
    owner = DEFAULT_OWNER,
    store: location,
  }: ProducerOptions): Promise<Producer> {
    if (!OWNER.test(owner)) throw new RangeError("owner must be 1 to 64 letters, digits or any of _ . @ -");
    const store = location ? await openFileStore(location, { readOnly: true }) : undefined;
    return new Producer(await openBroker(await connectRedis(url, "fail-fast"), { store }), owner);
  }

  private constructor(broker: Broker, owner: string) {
    this.#broker = { ...broker, jobs: new Jobs(broker) };
    this.#owner = owner;
  }

  /** Throws the PlateauError that the API would answer with. A webhook's address is judged at delivery. */
  submit<Url extends OperationUrl>(
    job: JobSubmission<Url>,
    { idempotencyKey, traceparent }: ProducerSubmitOptions = {},
  ): Promise<Job<Url>> {
    return this.#show<Url>(async () => {
      const policy = await readPolicy(this.#broker.redis);
      this.#broker.models.aliases = policy.aliases;
      const caller = { owner: this.#owner, carrier: { traceparent }, idempotencyKey };
      return (await submitJob(this.#broker, parseSubmission(job, policy.limits, caller), policy)).record;
    });
  }

  get<Url extends OperationUrl = OperationUrl>(id: JobId<Url>): Promise<Job<Url>> {
    return this.#show(() => this.#broker.jobs.get(this.#owner, id));
  }

  /** Resolves once the job has ended, whichever way. Aborting stops the wait and not the job. */
  async wait<Url extends OperationUrl = OperationUrl>(
    id: JobId<Url>,
    { signal }: { signal?: AbortSignal } = {},
  ): Promise<Job<Url>> {
    const job = await this.#show<Url>(() =>
      this.#broker.jobs.wait(this.#owner, id, Number.POSITIVE_INFINITY, signal),
    );
    signal?.throwIfAborted();
    return job;
  }

  cancel<Url extends OperationUrl = OperationUrl>(id: JobId<Url>): Promise<Job<Url>> {
    return this.#show(() => this.#broker.jobs.cancel(this.#owner, id));
  }

  async close(): Promise<void> {
    this.#broker.notices.close();
    this.#broker.redis.disconnect();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #show<Url extends OperationUrl>(find: () => Promise<JobRecord>): Promise<Job<Url>> {
    try {
      const record = await find();
      const result =
        record.longResultBytes > 0
          ? ((await json(this.#broker.jobs.longResult(record))) as Reply)
          : record.result;
      return jobOf({ ...record, result }) as Job<Url>;
    } catch (error) {
      throw asOutage(error) ?? error;
    }
  }
}
