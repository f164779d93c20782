// A job as Redis holds it, and as callers see it.

import { type Static, Type } from "typebox";
import { OPERATIONS, type Reply } from "../operations/registry.js";
import type { ErrorBody } from "../protocol/errors.js";
import { JOB_STATUSES, type JobStatus, Metadata } from "../protocol/job.js";
import { parseJson } from "../protocol/json.js";
import { Receipt } from "../protocol/receipt.js";
import { nullable, Seconds, secondsOf } from "../protocol/schema.js";
import type { TraceContext } from "../telemetry/trace-context.js";
import { Delivery } from "../webhook/delivery.js";
import type { Subject } from "../webhook/event.js";
import { checkVersion } from "./keys.js";

/** Times are milliseconds since the epoch, by Redis's clock. */
export interface JobRecord {
  id: string;
  owner: string;
  /** The model whose queue holds the job. The request may name one of its adapters. */
  model: string;
  url: string;
  priority: number;
  status: JobStatus;
  createdAt: number;
  startedAt: number | null;
  /** Known once the job has ended. */
  firstTokenAt: number | null;
  finishedAt: number | null;
  attempts: number;
  metadata: Metadata;
  webhookUrl: string | null;
  trace: TraceContext | undefined;
  /** Null too when it is a long one, which only `Jobs.longResult` reads. */
  result: Reply | null;
  /** The length of a long result's JSON. Otherwise 0. */
  longResultBytes: number;
  /** With the HTTP status that a direct call answers with. */
  failure: { status: number; error: ErrorBody } | null;
  memory: Receipt | null;
  /** Set if it can be read under /v1/responses too. */
  response: "stored" | "background" | null;
}

/** The fields of a job's hash that make its record. The request is not among them: only a claim reads it. */
export const RECORD_FIELDS = [
  ...["v", "id", "owner", "model", "url", "priority", "status", "created", "started", "finished"],
  ...["attempts", "metadata", "webhook", "trace", "result", "failure", "memory", "result_bytes", "response"],
  "first_token",
] as const;

/**
 * A longer result is kept in a string of its own, since Redis cannot read part of a hash's field. A webhook's event
 * leaves such a result out.
 */
export const LONG_RESULT_BYTES = 16 * 2 ** 10;

/**
 * Redis packs a hash into one block until a value is longer than its `hash-max-ziplist-value`, which is 64 by default.
 * Unpacked, a record takes 1.3 KB more. This is the setting under which a finished job's stays packed.
 */
export const PACKED_VALUE_BYTES = LONG_RESULT_BYTES;

/** The `v` of a record whose result is kept apart, so that release 1 refuses it and does not show a null result. */
export const LONG_RESULT_VERSION = 2;

/** The values of RECORD_FIELDS, in order. */
export type RecordValues = (string | null)[];

export function recordOf(values: RecordValues): JobRecord {
  const text = (field: (typeof RECORD_FIELDS)[number]) => values[RECORD_FIELDS.indexOf(field)] || null;
  const json = (field: (typeof RECORD_FIELDS)[number]) => JSON.parse(text(field) ?? "null");
  if (Number(text("v")) !== LONG_RESULT_VERSION) checkVersion(`The job ${text("id")}`, text("v"));
  return {
    id: String(text("id")),
    owner: String(text("owner")),
    model: String(text("model")),
    url: String(text("url")),
    priority: json("priority"),
    status: text("status") as JobStatus,
    createdAt: json("created"),
    startedAt: json("started"),
    firstTokenAt: json("first_token"),
    finishedAt: json("finished"),
    attempts: json("attempts") ?? 0,
    metadata: parseJson(text("metadata") ?? "{}") as Metadata,
    webhookUrl: text("webhook"),
    trace: json("trace") ?? undefined,
    result: json("result"),
    longResultBytes: json("result_bytes") ?? 0,
    failure: json("failure"),
    memory: json("memory"),
    response: text("response") as JobRecord["response"],
  };
}

export const ErrorObject = Type.Object({
  message: Type.String(),
  type: Type.String(),
  param: nullable(Type.String()),
  code: Type.String(),
});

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

export function jobOf(record: JobRecord, webhook: Delivery | null): Job {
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
    webhook,
  };
}

export function subjectOf(record: JobRecord | null): Subject | null {
  if (!record?.finishedAt) return null;
  const { id, status, finishedAt, metadata, result, failure, trace } = record;
  return { id, kind: "job", status, finishedAt, metadata, result, error: failure?.error, trace };
}
