// A batch as it is stored, and as OpenAI's clients see it.
import { type Static, Type } from "typebox";
import type { Tally } from "../batch/progress.js";
import { OPERATIONS, urlsOf } from "../operations/registry.js";
import type { ErrorBody } from "../protocol/errors.js";
import type { Failure } from "../protocol/failure.js";
import { FINAL_STATUSES, isFinal, Metadata } from "../protocol/job.js";
import { maybe, nullable, secondsOf } from "../protocol/schema.js";
import type { TraceContext } from "../telemetry/trace-context.js";
import { Delivery } from "../webhook/delivery.js";
import type { Stored } from "./record-store.js";

const STATUSES = ["validating", "in_progress", "finalizing", "cancelling", ...FINAL_STATUSES] as const;
export type BatchStatus = (typeof STATUSES)[number];

/** The error code of a row that a cancel left unrun. */
export const CANCELLED_ROW = "batch_cancelled";

export type FailedRow = Pick<Failure, "line" | "custom_id" | "status" | "code" | "message" | "failed_at">;

/** The catalog has these while a batch runs, and its record has them once it has ended. */
export interface Counts {
  tally?: Tally;
  /** How many rows failed with each error code. */
  causes?: Record<string, number>;
  failedRows?: FailedRow[];
  likelyEndsAt?: number;
}

/** Times are milliseconds since the epoch. */
export interface BatchRecord extends Stored, Counts {
  endpoint: string;
  inputFileId: string;
  completionWindow: string;
  expiresAt: number;
  metadata: Metadata | null;
  webhookUrl: string | null;
  outputKeptMs?: number;
  keepOrder?: boolean;
  trace?: TraceContext;
  status: BatchStatus;
  /** When each status was reached. */
  reached: Partial<Record<BatchStatus, number>> & { validating: number };
  /** Known after the first pass; `model` is the first row's. */
  rows: number;
  model?: string;
  /** How it will end. Stored before the output is written, so that a restart ends it the same way. */
  ending?: "completed" | "expired" | "cancelled";
  /** Chosen at the start for the same reason. A file with no rows is never made. */
  outputFileId: string;
  errorFileId: string;
  /** Only in a record of release 1 or 2, which names the encoding that it guessed for the input. */
  notice?: string;
  error?: ErrorBody;
  /** Set last, once its webhook is owed and its working files are gone. Its retention begins then. */
  endedAt?: number;
}

export const reach = ({ reached }: BatchRecord, status: BatchStatus) => ({
  status,
  reached: { ...reached, [status]: Date.now() },
});

const Time = nullable(Type.Integer());

export const NewBatch = Type.Object(
  {
    input_file_id: Type.String(),
    endpoint: Type.Enum(OPERATIONS.flatMap(urlsOf)),
    completion_window: Type.Optional(Type.String({ description: 'From "1s" to "30d"; "24h" by default.' })),
    metadata: maybe(Metadata),
    webhook_url: maybe(Type.String()),
    keep_order: Type.Optional(
      Type.Boolean({ description: "Runs the rows in the file's order, and does not sort them." }),
    ),
    output_expires_after: maybe(
      Type.Object({ anchor: Type.Literal("created_at"), seconds: Type.Integer({ minimum: 1 }) }),
    ),
  },
  { additionalProperties: false },
);
/** A NewBatch that has been checked. Its metadata is JSON text, since the check may run on another thread. */
export type CheckedBatch = Omit<Static<typeof NewBatch>, "metadata"> &
  Pick<Stored, "idempotency"> & { metadataJson: string };

const BatchError = Type.Object({
  code: Type.String(),
  message: Type.String(),
  param: nullable(Type.String()),
  line: Type.Null(),
});

export const BatchObject = Type.Object({
  id: Type.String(),
  object: Type.Literal("batch"),
  endpoint: Type.String(),
  model: nullable(Type.String()),
  input_file_id: Type.String(),
  completion_window: Type.String(),
  status: Type.Enum(STATUSES),
  errors: nullable(Type.Object({ object: Type.Literal("list"), data: Type.Array(BatchError) })),
  output_file_id: nullable(Type.String()),
  error_file_id: nullable(Type.String()),
  created_at: Type.Integer(),
  expires_at: Type.Integer(),
  in_progress_at: Time,
  finalizing_at: Time,
  completed_at: Time,
  failed_at: Time,
  expired_at: Time,
  cancelling_at: Time,
  cancelled_at: Time,
  estimated_end_at: nullable(
    Type.Integer(),
    "While it runs: when it will end, at the rate of the last two minutes. Null while no worker runs its rows.",
  ),
  request_counts: Type.Object({ total: Type.Integer(), completed: Type.Integer(), failed: Type.Integer() }),
  cancelled_rows: Type.Integer({
    description: "The rows that a cancel left unrun. request_counts.failed includes them.",
  }),
  usage: Type.Object({
    input_tokens: Type.Integer(),
    input_tokens_details: Type.Object({ cached_tokens: Type.Integer() }),
    output_tokens: Type.Integer(),
    output_tokens_details: Type.Object({ reasoning_tokens: Type.Integer() }),
    total_tokens: Type.Integer(),
  }),
  metadata: nullable(Metadata),
  webhook: nullable(Delivery),
  notice: Type.Optional(
    Type.String({ description: "Names the encoding that an earlier release guessed for the input." }),
  ),
});
export type BatchObject = Static<typeof BatchObject>;

/** An estimate that is further in the past than this is no longer being renewed. */
const STALE_ESTIMATE_MS = 10_000;

function estimatedEndOf({ status, likelyEndsAt = 0, model = "" }: BatchRecord, servedNames: string[]) {
  const isCurrent = status === "in_progress" && likelyEndsAt > Date.now() - STALE_ESTIMATE_MS;
  return isCurrent && servedNames.includes(model) ? secondsOf(likelyEndsAt) : null;
}

/** Workers can be gone before the batch's replica has noticed, so an estimate is shown only for one of `servedNames`. */
export function batchObjectOf(
  record: BatchRecord,
  webhook: Delivery | null,
  servedNames: string[],
): BatchObject {
  const { id, endpoint, status, reached, error, metadata } = record;
  const {
    completed = 0,
    failed = 0,
    promptTokens = 0,
    cachedTokens = 0,
    completionTokens = 0,
  } = record.tally ?? {};
  const at = (step: BatchStatus) => (reached[step] === undefined ? null : secondsOf(reached[step]));
  const fault = error && { code: error.code, message: error.message, param: error.param, line: null };
  return {
    id,
    object: "batch",
    endpoint,
    model: record.model ?? null,
    input_file_id: record.inputFileId,
    completion_window: record.completionWindow,
    status,
    errors: fault ? { object: "list", data: [fault] } : null,
    output_file_id: isFinal(status) && completed > 0 ? record.outputFileId : null,
    error_file_id: isFinal(status) && failed > 0 ? record.errorFileId : null,
    created_at: secondsOf(reached.validating),
    expires_at: secondsOf(record.expiresAt),
    in_progress_at: at("in_progress"),
    finalizing_at: at("finalizing"),
    completed_at: at("completed"),
    failed_at: at("failed"),
    expired_at: at("expired"),
    cancelling_at: at("cancelling"),
    cancelled_at: at("cancelled"),
    estimated_end_at: estimatedEndOf(record, servedNames),
    request_counts: { total: record.rows, completed, failed },
    cancelled_rows: record.causes?.[CANCELLED_ROW] ?? 0,
    usage: {
      input_tokens: promptTokens,
      input_tokens_details: { cached_tokens: cachedTokens },
      output_tokens: completionTokens,
      output_tokens_details: { reasoning_tokens: 0 },
      total_tokens: promptTokens + completionTokens,
    },
    metadata,
    webhook,
    notice: record.notice,
  };
}
