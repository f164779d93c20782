// The failures of a batch. Its record counts the failed rows by code and describes the first few, since the rest are
// in a file that may be large, or not yet written.
import { errorOf, type RowResult } from "../batch/row.js";
import { BLANK_FAILURE, type Cause, clip, type Failure, redact } from "../protocol/failure.js";
import { secondsOf } from "../protocol/schema.js";
import { type BatchRecord, CANCELLED_ROW, type FailedRow } from "./batch-record.js";

/** After this many, only a row with a new code is described. */
const FIRST_ROWS = 10;

/** Describes the row if it failed and is one of the few. */
export function describeIfFailed(described: FailedRow[], result: RowResult): FailedRow | undefined {
  const error = errorOf(result);
  if (!error || error.code === CANCELLED_ROW) return undefined;
  if (described.length >= FIRST_ROWS && described.some(({ code }) => code === error.code)) return undefined;
  return {
    line: result.line,
    custom_id: result.custom_id && clip(result.custom_id),
    status: result.response?.status_code ?? null,
    code: error.code,
    message: redact(error),
    failed_at: secondsOf(Date.now()),
  };
}

/** The rows that a cancel left unrun are no failure. */
export function causesOf(batch: BatchRecord): Cause[] {
  const { id, owner, model = null, endpoint: url, error, failedRows = [] } = batch;
  const failed_at = secondsOf(batch.reached[batch.status] ?? batch.reached.validating);
  const shared = { ...BLANK_FAILURE, id, owner, model, url, failed_at };
  const ofRows = Object.entries(batch.causes ?? {})
    .filter(([code]) => code !== CANCELLED_ROW)
    .map(([code, count]): Cause => {
      // A record of release 1 or 2 describes no rows.
      const described = batch.failedRows
        ? failedRows.filter((row) => row.code === code).reverse()
        : [{ code, message: "The batch's error file has these rows." }];
      return {
        road: "row",
        code,
        count,
        latest: described.map((row) => ({ ...shared, road: "row", ...row })),
      };
    });
  if (!error) return ofRows;
  const whole: Failure = { ...shared, road: "batch", code: error.code, message: redact(error) };
  return [{ road: "batch", code: error.code, count: 1, latest: [whole] }, ...ofRows];
}
