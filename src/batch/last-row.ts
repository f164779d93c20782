// The last of a batch's sorted rows. What it has in common with the first is the prefix of them all.
import { parseJson } from "../protocol/json.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { SharedFields } from "./first-pass.js";
import type { LineFile } from "./line-file.js";
import { readRange } from "./lines.js";
import { isRejected, type Row } from "./row.js";

/** A longer row is not worth holding for the whole batch. The engine then finds the prefix as rows arrive. */
const MOST_BYTES = 64 * 2 ** 10;

/** Its JSON, unless it is too long. */
export async function readLastRow(rows: LineFile): Promise<Buffer | undefined> {
  await rows.flush();
  const end = (await rows.file.stat()).size - "\n".length;
  if (end <= 0) return undefined;
  const start = Math.max(0, end - MOST_BYTES);
  const tail = readRange(rows.file.fd, { start, end });
  const previousEnd = tail.lastIndexOf("\n");
  return previousEnd < 0 && start > 0 ? undefined : tail.subarray(previousEnd + 1);
}

/** `sharedFields` are those that the first pass was given. */
export async function readLastRequest(
  rows: LineFile,
  sharedFields?: SharedFields,
): Promise<InferenceRequest | undefined> {
  const json = await readLastRow(rows);
  const row = json && (parseJson(json.toString()) as Row);
  if (!row || isRejected(row)) return undefined;
  Object.assign(row.request.body, sharedFields);
  return row.request;
}
