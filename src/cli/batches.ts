// `plateau batches list|show|cancel`.
import type { Command } from "commander";
import type { BatchObject } from "../hosted/batch-record.js";
import { stringifyJson } from "../protocol/json.js";
import { defineInspection, formatMilliseconds, formatTime } from "./inspect.js";

/** OpenAI's count of failed rows includes those that a cancel left unrun. */
const failedRowsOf = (batch: BatchObject) => batch.request_counts.failed - batch.cancelled_rows;

function progressOf(batch: BatchObject): string {
  const { completed, total } = batch.request_counts;
  return `${completed + failedRowsOf(batch)} of ${total}`;
}

function timeLeftOf({ status, estimated_end_at: endsAt }: BatchObject): string | null {
  if (endsAt !== null) return formatMilliseconds(Math.max(0, 1000 * endsAt - Date.now()));
  return status === "validating" || status === "in_progress" ? "unknown" : null;
}

export function define(command: Command): void {
  defineInspection<BatchObject, unknown>(command, {
    noun: "batch",
    plural: "batches",
    filters: [],
    columns: {
      ID: (batch) => batch.id,
      STATUS: (batch) => batch.status,
      CREATED: (batch) => formatTime(batch.created_at),
      ROWS: progressOf,
      FAILED: failedRowsOf,
      LEFT: timeLeftOf,
    },
    details: {
      Batch: (batch) => batch.id,
      Status: (batch) => batch.status,
      Endpoint: (batch) => batch.endpoint,
      Model: (batch) => batch.model,
      Created: (batch) => formatTime(batch.created_at),
      Rows: (batch) => `${progressOf(batch)} have ended, and ${failedRowsOf(batch)} of those failed`,
      "Not run": (batch) => batch.cancelled_rows || null,
      "Time left": timeLeftOf,
      Tokens: ({ usage }) => `${usage.input_tokens} in, ${usage.output_tokens} out`,
      Input: (batch) => batch.input_file_id,
      Output: (batch) => batch.output_file_id,
      "Failed rows": (batch) => batch.error_file_id,
      Metadata: ({ metadata }) => metadata && stringifyJson(metadata),
      Webhook: (batch) => batch.webhook?.status,
      Error: ({ errors }) => errors?.data.map(({ code, message }) => `${code}: ${message}`).join(" "),
    },
    list: (client) => client.batches(),
    get: (client, id) => client.getBatch(id),
    cancel: (client, id) => client.cancelBatch(id),
  });
}
