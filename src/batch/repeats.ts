// Identical requests that must give the same answer are computed once. The other rows get a copy of the result.

import { operationOf } from "../operations/registry.js";
import { parseJson } from "../protocol/json.js";
import { EMPTY_RECEIPT } from "../protocol/receipt.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { LineFile } from "./line-file.js";
import type { ProgressFile } from "./progress-file.js";
import { keyText, type RequestKey } from "./request-key.js";
import { isRejected, type Row, type RowHead, type RowResult, resultFor } from "./row.js";

/** `original` is the index of the row that is computed. */
type Repeat = RowHead & { original: number; requestKey: RequestKey };

/** Rows that sample with no seed are each a draw of their own. */
function isDeterministic({ url, body }: InferenceRequest): boolean {
  return !operationOf(url).sampling || body.temperature === 0 || body.seed != null;
}

/** Puts each row of the first pass in `plan`, unless it repeats the one before it. Returns how many do. */
export async function setRepeatsAside(
  ordered: AsyncIterable<string>,
  plan: LineFile,
  repeats: LineFile,
): Promise<number> {
  let count = 0;
  let original: { index: number; key: string } | undefined;
  for await (const json of ordered) {
    const row = parseJson(json) as Row;
    const { index, line, custom_id } = row;
    const requestKey = !isRejected(row) && isDeterministic(row.request) && row.requestKey;
    const key = requestKey && keyText(requestKey);
    if (key && key === original?.key) {
      await repeats.append(JSON.stringify({ index, line, custom_id, requestKey, original: original.index }));
      count++;
    } else {
      await plan.append(json);
      original = key ? { index, key } : undefined;
    }
  }
  return count;
}

/** Saves a result for each repeat whose original has one. Returns how many repeats still wait. */
export async function copyToRepeats(
  repeats: LineFile,
  progress: ProgressFile,
  signal: AbortSignal,
): Promise<number> {
  let resultOf: ((row: number) => RowResult) | undefined;
  let waiting = 0;
  for await (const json of repeats.lines()) {
    signal.throwIfAborted();
    const repeat: Repeat = JSON.parse(json);
    if (!progress.isPending(repeat.index)) continue;
    if (progress.isPending(repeat.original)) {
      waiting++;
      continue;
    }
    resultOf ??= await progress.reader();
    const result = resultFor(repeat, resultOf(repeat.original));
    progress.save(repeat.index, { ...result, memory: EMPTY_RECEIPT, copied: true });
  }
  return waiting;
}
