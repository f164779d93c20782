// A row at each stage: as it was read, as the first pass leaves it, and as its result in OpenAI's shape.
import { randomUUID } from "node:crypto";
import type { Reply } from "../operations/registry.js";
import type { ErrorBody, PlateauError } from "../protocol/errors.js";
import { EMPTY_RECEIPT, type Receipt } from "../protocol/receipt.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { Outcome } from "../runner/runner.js";
import type { RequestKey } from "./request-key.js";

/**
 * Behind every job of the row's owner, even at BullMQ's last priority, 2^21. Rows do not starve, because the engine admits the
 * request that has waited longest once eight later ones have passed it (native/core/waiting_line.h).
 */
export const ROW_PRIORITY = 2 ** 22;

/** One row waits behind each that runs, so that no slot stands empty while a result is saved. */
export const rowsInFlight = (slots: number) => Math.max(2 * slots, 8);

interface Origin {
  /** Where the row starts in the input, from 1. */
  line: number;
  /** Null when the line was too broken to have one. */
  custom_id: string | null;
}

/** A row as a reader found it, with its request not yet checked. */
export type Entry = Origin & ({ url: unknown; body: unknown } | { fault: PlateauError });

export interface RowHead extends Origin {
  /** The row's place among the input's rows, from 0. */
  index: number;
}

export interface ReadyRow extends RowHead {
  request: InferenceRequest;
  /** Only in the rows of `plateau batch`. */
  requestKey?: RequestKey;
}

export interface RejectedRow extends RowHead {
  status: number;
  error: ErrorBody;
}

export type Row = ReadyRow | RejectedRow;

export function isRejected(row: RowHead): row is RejectedRow {
  return "error" in row;
}

/** One line of the output. `error` is for a row that never ran; any other has a `response`. */
export interface RowResult extends Origin {
  id: string;
  response: { status_code: number; request_id: string; body: Reply | { error: ErrorBody } } | null;
  error: { code: string; message: string } | null;
  memory: Receipt;
  /** The key of the request that was answered. Only the progress file of `plateau batch` has this field and `copied`. */
  stamp?: RequestKey;
  /** The result was not computed, but copied from a row with the same request. */
  copied?: true;
}

export type FinalOutcome = Exclude<Outcome, { status: "cancelled" }>;

function resultOf(
  { custom_id, line }: Origin,
  answer: { status_code: number; body: Reply | { error: ErrorBody } } | null,
  memory: Receipt = EMPTY_RECEIPT,
): RowResult {
  const id = randomUUID().replaceAll("-", "");
  const response = answer && { status_code: answer.status_code, request_id: `req_${id}`, body: answer.body };
  return { id: `batch_req_${id}`, custom_id, response, error: null, line, memory };
}

export function reject({ index, line, custom_id }: RowHead, error: PlateauError): RejectedRow {
  return { index, line, custom_id, status: error.status, error: error.toJSON() };
}

export function rejectedResult(row: RejectedRow, memory?: Receipt): RowResult {
  return resultOf(row, { status_code: row.status, body: { error: row.error } }, memory);
}

export function finishedResult(row: RowHead, outcome: FinalOutcome): RowResult {
  if (outcome.status === "failed") return rejectedResult(reject(row, outcome.error), outcome.memory);
  return resultOf(row, { status_code: 200, body: outcome.result }, outcome.memory);
}

export function unrunResult(row: RowHead, code: string, message: string): RowResult {
  return { ...resultOf(row, null), error: { code, message } };
}

/** Another row's result, as that of this row. */
export function resultFor(row: Origin, { response, error, memory, stamp, copied }: RowResult): RowResult {
  return { ...resultOf(row, response, memory), error, stamp, copied };
}

export function replyOf({ response }: RowResult): Reply | undefined {
  return response?.status_code === 200 ? (response.body as Reply) : undefined;
}

/** Why the row failed: it was rejected, failed as it ran, or never ran. */
export function errorOf({ response, error }: RowResult): Omit<ErrorBody, "type"> | undefined {
  if (!response) return error ? { ...error, param: null } : undefined;
  return response.status_code === 200 ? undefined : (response.body as { error: ErrorBody }).error;
}
