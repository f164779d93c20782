// Finds the saved results that are still valid after the input or the settings have changed. Rows and results are both
// sorted on disk by the digest of their request, and then joined, so memory does not grow with their number.
import { tokenCountsOf } from "../operations/registry.js";
import { wasCut } from "./answers.js";
import { LineFile } from "./line-file.js";
import type { Plan } from "./plan.js";
import type { ProgressFile } from "./progress-file.js";
import type { RequestKey } from "./request-key.js";
import { isRejected, type RowResult, replyOf } from "./row.js";
import { sortableIndex, sortLines } from "./sort-lines.js";

/** Lines sort by digest, and then in the input's order. So rows that sample from one request each keep their own draw. */
const keyOf = ({ digest }: RequestKey, row: number) => `${digest}\t${sortableIndex(row)}`;

async function* rowKeys(plan: Plan): AsyncGenerator<string> {
  for await (const row of plan.rows()) {
    if (isRejected(row)) continue;
    const { requestKey } = plan.read(row);
    if (requestKey) yield `${keyOf(requestKey, row.index)}\t${row.start}\t${row.end}`;
  }
}

async function* resultKeys(saved: ProgressFile, check: (result: RowResult) => void): AsyncGenerator<string> {
  for await (const { row, result } of saved.entries()) {
    check(result);
    if (result.stamp) yield keyOf(result.stamp, row);
  }
}

/** Under another limit on tokens, an answer is the same only if it ended by itself, and within the new limit. */
function isValidUnder(result: RowResult, { maxTokens }: RequestKey): boolean {
  if (result.stamp?.maxTokens === maxTokens) return true;
  const reply = replyOf(result);
  return reply !== undefined && !wasCut(result) && tokenCountsOf(reply).output <= (maxTokens ?? Infinity);
}

/** `check` sees every saved result before any is yielded, and may throw. */
export async function* reusableResults(
  saved: ProgressFile,
  plan: Plan,
  scratchFolder: string,
  check: (result: RowResult) => void,
): AsyncGenerator<{ row: number; result: RowResult }> {
  await using resultScratch = await LineFile.temporary(scratchFolder);
  await using rowScratch = await LineFile.temporary(scratchFolder);
  const results = sortLines(resultKeys(saved, check), resultScratch);
  let next = await results.next();
  const resultOf = await saved.reader();
  for await (const text of sortLines(rowKeys(plan), rowScratch)) {
    const [digest = "", , start, end] = text.split("\t");
    while (!next.done && next.value < digest) next = await results.next();
    if (next.done || !next.value.startsWith(digest)) continue;
    const result = resultOf(Number(next.value.split("\t")[1]));
    next = await results.next();
    const { index, line, custom_id, requestKey } = plan.read({ start: Number(start), end: Number(end) });
    if (requestKey && isValidUnder(result, requestKey))
      yield { row: index, result: { ...result, line, custom_id, stamp: requestKey, copied: undefined } };
  }
}
