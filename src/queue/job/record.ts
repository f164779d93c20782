// A job as Redis holds it.
import type { Reply } from "../../operations/registry.js";
import type { ErrorBody } from "../../protocol/errors.js";
import type { JobStatus, Metadata } from "../../protocol/job.js";
import { parseJson } from "../../protocol/json.js";
import type { Receipt } from "../../protocol/receipt.js";
import type { TraceContext } from "../../telemetry/trace-context.js";
import { type Attempt, parseAttempts } from "../../webhook/delivery.js";
import type { Subject } from "../../webhook/event.js";
import { checkVersion } from "../keys.js";
import type { ArchivedJob } from "./archive.js";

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
  /** Also null for a long result, which only `Jobs.longResult` reads. */
  result: Reply | null;
  /** The length of a long result's JSON. Otherwise 0. */
  longResultBytes: number;
  /** With the HTTP status that a direct call answers with. */
  failure: { status: number; error: ErrorBody } | null;
  memory: Receipt | null;
  /** Set if it can be read under /v1/responses too. */
  response: "stored" | "background" | null;
  /** JSON that the reply repeats of its request. Null once the job has a result and no stream. */
  settings: string | null;
  /** The conversation that holds this response's request, as its first `items` items. */
  conversation: { id: string; items: number } | null;
  /** In a conversation's record: the 32 digits of each turn's id, end to end. */
  turns: string;
  timeoutMs: number | null;
  /** The digest of the body that came with the job's idempotency key. */
  fingerprint: string | null;
  webhookAttempts: Attempt[];
  /** Set if it was read from the store. */
  archived?: ArchivedJob;
}

/** The fields of a job's hash that make its record. The request is not among them, since few readers need it. */
export const RECORD_FIELDS = [
  ...["v", "id", "owner", "model", "url", "priority", "status", "created", "started", "finished"],
  ...["attempts", "metadata", "webhook", "trace", "result", "failure", "memory", "result_bytes", "response"],
  ...["first_token", "conversation", "items", "turns", "timeout", "fingerprint", "settings"],
  // Redis keeps the attempts in a list of their own. This field has a line for each.
  "webhook_attempts",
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

/** The `v` of a record whose result is kept apart. */
export const LONG_RESULT_VERSION = 2;

/** The values of RECORD_FIELDS, in order. */
export type RecordValues = (string | null)[];

export const attemptsOf = (id: string, lines: string | null) =>
  lines ? parseAttempts(id, lines.split("\n")) : [];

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
    settings: text("settings"),
    conversation: text("conversation") ? { id: String(text("conversation")), items: json("items") } : null,
    turns: text("turns") ?? "",
    timeoutMs: json("timeout"),
    fingerprint: text("fingerprint"),
    webhookAttempts: attemptsOf(String(text("id")), text("webhook_attempts")),
  };
}

export function subjectOf(record: JobRecord | null): Subject | null {
  if (!record?.finishedAt) return null;
  const { id, status, finishedAt, metadata, result, failure, trace } = record;
  return { id, kind: "job", status, finishedAt, metadata, result, error: failure?.error, trace };
}
