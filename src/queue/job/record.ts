// A job as Redis holds it.
import type { Reply } from "../../operations/registry.js";
import type { ErrorBody } from "../../protocol/errors.js";
import type { JobStatus, Metadata } from "../../protocol/job.js";
import { parseJson } from "../../protocol/json.js";
import type { Receipt } from "../../protocol/receipt.js";
import type { TraceContext } from "../../telemetry/trace-context.js";
import { parseAttempts } from "../../webhook/delivery.js";
import type { Subject } from "../../webhook/event.js";
import { checkVersion } from "../keys.js";
import type { ArchivedJob } from "./archive.js";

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

type Field = (typeof RECORD_FIELDS)[number];

/** Times are milliseconds since the epoch, by Redis's clock. */
export function recordOf(values: RecordValues) {
  const text = (field: Field) => values[RECORD_FIELDS.indexOf(field)] || null;
  const json = <Value = number>(field: Field): Value | null => JSON.parse(text(field) ?? "null");
  const [id, conversation] = [String(text("id")), text("conversation")];
  if (Number(text("v")) !== LONG_RESULT_VERSION) checkVersion(`The job ${id}`, text("v"));
  return {
    id,
    owner: String(text("owner")),
    /** The model whose queue holds the job. The request may name one of its adapters. */
    model: String(text("model")),
    url: String(text("url")),
    priority: Number(text("priority")),
    status: text("status") as JobStatus,
    createdAt: Number(text("created")),
    startedAt: json("started"),
    /** Known once the job has ended. */
    firstTokenAt: json("first_token"),
    finishedAt: json("finished"),
    attempts: Number(text("attempts")),
    metadata: parseJson(text("metadata") ?? "{}") as Metadata,
    webhookUrl: text("webhook"),
    trace: json<TraceContext>("trace") ?? undefined,
    /** Also null for a long result, which only `Jobs.longResult` reads. */
    result: json<Reply>("result"),
    /** The length of a long result's JSON. Otherwise 0. */
    longResultBytes: Number(text("result_bytes")),
    /** With the HTTP status that a direct call answers with. */
    failure: json<{ status: number; error: ErrorBody }>("failure"),
    memory: json<Receipt>("memory"),
    /** Set if it can be read under /v1/responses too. */
    response: text("response") as "stored" | "background" | null,
    /** JSON that the reply repeats of its request. Null once the job has a result and no stream. */
    settings: text("settings"),
    /** The conversation that holds this response's request, as its first `items` items. */
    conversation: conversation ? { id: conversation, items: Number(text("items")) } : null,
    /** In a conversation's record: the 32 digits of each turn's id, end to end. */
    turns: text("turns") ?? "",
    timeoutMs: json("timeout"),
    /** The digest of the body that came with the job's idempotency key. */
    fingerprint: text("fingerprint"),
    webhookAttempts: attemptsOf(id, text("webhook_attempts")),
  };
}

/** `archived` is set if the job was read from the store. */
export type JobRecord = ReturnType<typeof recordOf> & { archived?: ArchivedJob };

export function subjectOf(record: JobRecord | null): Subject | null {
  if (!record?.finishedAt) return null;
  const { id, status, finishedAt, metadata, result, failure, trace } = record;
  return { id, kind: "job", status, finishedAt, metadata, result, error: failure?.error, trace };
}
