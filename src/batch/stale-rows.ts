// Checks that each saved result answers the request that its row has now. The same input can give other requests than it
// did, since a new release may read a cell in another way, or keep a row that the last one dropped.
import { isAscii } from "node:buffer";
import { parseJson, stringifyJson } from "../protocol/json.js";
import { settle } from "./answers.js";
import type { LineFile } from "./line-file.js";
import type { Plan } from "./plan.js";
import type { ProgressFile } from "./progress-file.js";
import { isSameRequest } from "./request-key.js";
import { type ReadyRow, type RowHead, type RowResult, replyOf } from "./row.js";

/** A rejected row has no request and no key. A repeat has only the key. */
type AnyRow = RowHead & Partial<ReadyRow>;

export interface Review {
  /** Every row is either in the plan or among the repeats. */
  plan: Plan;
  repeats: LineFile;
  progress: ProgressFile;
  signal: AbortSignal;
  /** Whether the results were made from the input in another encoding. */
  encodingChanged?: boolean;
}

async function* savedRows({ plan, repeats, progress, signal }: Review): AsyncGenerator<[AnyRow, RowResult]> {
  const resultOf = await progress.reader();
  for (const file of [plan, repeats]) {
    for await (const json of file.lines()) {
      signal.throwIfAborted();
      const row = parseJson(json) as AnyRow;
      if (!progress.isPending(row.index)) yield [row, resultOf(row.index)];
    }
  }
}

/** ASCII reads the same in every code page. */
const isAsciiRequest = ({ request }: AnyRow) => request && isAscii(Buffer.from(stringifyJson(request)));

/**
 * Yields the index of each row whose saved result is for another request.
 * Release 1 saved no keys, and kept answers that were cut short. Its results are saved again here, as today's are.
 */
export async function* staleRows(review: Review): AsyncGenerator<number> {
  for await (const [row, result] of savedRows(review)) {
    if (result.line !== row.line) yield row.index;
    else if (result.stamp) {
      if (!row.requestKey || !isSameRequest(row.requestKey, result.stamp)) yield row.index;
    } else if (review.encodingChanged && !isAsciiRequest(row)) yield row.index;
    else if (row.requestKey && replyOf(result)) review.progress.save(row.index, settle(row, result));
  }
}
