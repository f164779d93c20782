// The log's line for a job that failed. It leaves out the error's message, which may quote the prompt.
import type { Logger } from "pino";

interface FailedJob {
  id: string;
  model: string;
  url: string;
  /** A job of an application's own queue has the queue's name, and no owner. */
  owner?: string;
  queue?: string;
}

export function logFailure(log: Logger, job: FailedJob, error: { status: number; code: string }): void {
  const { id, owner, queue, model, url } = job;
  const { status, code } = error;
  log[status < 500 ? "warn" : "error"](
    { job: id, owner, queue, model, url, status, code },
    `A job failed: ${code}`,
  );
}
