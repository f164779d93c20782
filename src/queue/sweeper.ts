// What must happen to jobs even when no worker touches them: timeouts, the end of retention, and the repair of a
// job whose queue entry is missing. Each step is atomic and takes its times from the job, so any process may sweep.
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import { repeat } from "../system/repeat.js";
import { enqueue } from "./intake.js";
import { recordOf } from "./job-record.js";
import { endDue, findOrphans, JOBS_PER_SWEEP_STEP } from "./job-scripts.js";
import { traceAndDequeue } from "./jobs.js";
import type { Queues } from "./queues.js";
import { asOutage } from "./redis.js";

export class Sweeper {
  #checked = 0;

  constructor(
    private readonly redis: Redis,
    private readonly queues: Queues,
    private readonly log: Logger,
  ) {}

  async sweep(): Promise<void> {
    for (let count = JOBS_PER_SWEEP_STEP; count === JOBS_PER_SWEEP_STEP; ) {
      const [ended, handled] = await endDue(this.redis);
      await Promise.all(ended.map((values) => traceAndDequeue(this.queues, recordOf(values))));
      count = handled;
    }
    // Each sweep looks at the next few unfinished jobs, and starts over at the end.
    const [orphans, seen] = await findOrphans(this.redis, { offset: this.#checked });
    this.#checked = seen === JOBS_PER_SWEEP_STEP ? this.#checked + seen : 0;
    await Promise.all(orphans.map((values) => enqueue(this.queues, recordOf(values))));
  }

  repeat(intervalMs: number, signal: AbortSignal): void {
    const report = (error: unknown) => {
      if (!asOutage(error) && !signal.aborted) this.log.error(`The sweep failed: ${messageOf(error)}`);
    };
    void repeat(intervalMs, signal, () => this.sweep().catch(report));
  }
}
