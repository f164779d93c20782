// What must happen to jobs even when no worker touches them: timeouts, the end of retention, and the repair of a
// job whose queue entry is missing or whose index is wrong. Each step is atomic and takes its times from the job, so any process may sweep.
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import { repeat } from "../system/repeat.js";
import { logFailure } from "../telemetry/failure-log.js";
import { enqueue } from "./intake.js";
import { recordOf } from "./job-record.js";
import { endDue, findOrphans, JOBS_PER_SWEEP_STEP } from "./job-scripts.js";
import { traceAndDequeue } from "./jobs.js";
import { IndexMender } from "./owner-index.js";
import type { Queues } from "./queues.js";
import { asOutage } from "./redis.js";

export class Sweeper {
  readonly #index: IndexMender;
  #checked = 0;

  constructor(
    private readonly redis: Redis,
    private readonly queues: Queues,
    private readonly log: Logger,
  ) {
    this.#index = new IndexMender(redis);
  }

  async sweep(): Promise<void> {
    for (let count = JOBS_PER_SWEEP_STEP; count === JOBS_PER_SWEEP_STEP; ) {
      const [ended, handled] = await endDue(this.redis);
      const records = ended.map(recordOf);
      for (const { failure, ...job } of records)
        if (failure) logFailure(this.log, job, { ...failure.error, status: failure.status });
      await Promise.all(records.map((record) => traceAndDequeue(this.queues, record)));
      count = handled;
    }
    // Each sweep looks at the next few unfinished jobs, and starts over at the end.
    const [orphans, seen] = await findOrphans(this.redis, { offset: this.#checked });
    this.#checked = seen === JOBS_PER_SWEEP_STEP ? this.#checked + seen : 0;
    await Promise.all(orphans.map((values) => enqueue(this.queues, recordOf(values))));
    await this.#index.mend();
  }

  repeat(intervalMs: number, signal: AbortSignal): void {
    const report = (error: unknown) => {
      if (!asOutage(error) && !signal.aborted) this.log.error(`The sweep failed: ${messageOf(error)}`);
    };
    void repeat(intervalMs, signal, () => this.sweep().catch(report));
  }
}
