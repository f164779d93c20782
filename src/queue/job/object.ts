// A job as callers see it.
import { type Static, Type } from "typebox";
import { OPERATIONS, type Reply } from "../../operations/registry.js";
import { JOB_STATUSES, Metadata } from "../../protocol/job.js";
import { Receipt } from "../../protocol/receipt.js";
import { ErrorObject, nullable, Seconds, secondsOf } from "../../protocol/schema.js";
import { Delivery, deliveryOf } from "../../webhook/delivery.js";
import type { JobRecord } from "./record.js";

const AnyResult = Type.Unsafe<Reply>(Type.Union(OPERATIONS.map((operation) => operation.replySchema)));

const Timings = Type.Object(
  {
    queued_ms: nullable(Type.Integer(), "Until it started, or ended without starting."),
    first_token_ms: nullable(Type.Integer(), "Known once it has ended. Null if it generated nothing."),
    total_ms: nullable(Type.Integer()),
  },
  { description: "Each counts from the submission, and is null until it is known." },
);

export const Job = Type.Object({
  id: Type.String(),
  object: Type.Literal("job"),
  status: Type.Enum(JOB_STATUSES),
  model: Type.String(),
  url: Type.String(),
  priority: Type.Integer(),
  created_at: Seconds,
  started_at: nullable(Seconds),
  finished_at: nullable(Seconds),
  timings: Timings,
  attempts: Type.Integer({ description: "Above 1, an engine or a worker died while it had the job." }),
  metadata: Metadata,
  result: nullable(AnyResult),
  error: nullable(ErrorObject),
  memory: nullable(Receipt, "Null until the job ends, and if its worker was lost before it could report."),
  webhook: nullable(Delivery, "Null without a webhook_url."),
});
export type Job = Static<typeof Job>;

export function jobOf(record: JobRecord): Job {
  const since = (at: number | null) => at && at - record.createdAt;
  return {
    id: record.id,
    object: "job",
    status: record.status,
    model: record.model,
    url: record.url,
    priority: record.priority,
    created_at: secondsOf(record.createdAt),
    started_at: record.startedAt && secondsOf(record.startedAt),
    finished_at: record.finishedAt && secondsOf(record.finishedAt),
    timings: {
      queued_ms: since(record.startedAt ?? record.finishedAt),
      first_token_ms: since(record.firstTokenAt),
      total_ms: since(record.finishedAt),
    },
    attempts: record.attempts,
    metadata: record.metadata,
    result: record.result,
    error: record.failure?.error ?? null,
    memory: record.memory,
    webhook: record.webhookUrl === null ? null : deliveryOf(record.id, record.webhookAttempts),
  };
}
