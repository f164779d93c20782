// What must happen to jobs even when no worker touches them: timeouts, the end of retention, and the repair of a
// job whose queue entry is missing. Each step is atomic and takes its times from the job, so any process may sweep.
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../../protocol/errors.js";
import { repeat } from "../../system/repeat.js";
import { logFailure } from "../../telemetry/failure-log.js";
import type { Notices } from "../notices.js";
import { asOutage } from "../outage.js";
import type { Queues } from "../queues.js";
import { enqueue } from "./intake.js";
import { traceAndDequeue } from "./jobs.js";
import { recordOf } from "./record.js";
import { endDue, FIRST_JOB_TOPIC, findOrphans, JOBS_PER_SWEEP_STEP, readQuietMs } from "./scripts.js";

const LONGEST_QUIET_MS = 5000;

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
  }

  /** It sweeps only while a job is unfinished, or a retention has ended. */
  repeat(intervalMs: number, notices: Notices, signal: AbortSignal): void {
    const report = (error: unknown) => {
      if (!asOutage(error) && !signal.aborted) this.log.error(`The sweep failed: ${messageOf(error)}`);
    };
    const sweepIfDue = async () => {
      using watch = notices.watch(FIRST_JOB_TOPIC);
      const quietMs = await readQuietMs(this.redis, { mostMs: LONGEST_QUIET_MS });
      await (quietMs === 0 ? this.sweep() : watch.changed(quietMs, signal));
    };
    void repeat(intervalMs, signal, () => sweepIfDue().catch(report));
  }
}
