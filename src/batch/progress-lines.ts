// Reads the lines in which a batch's results are saved, in the order that the rows ended.
import type { FileHandle } from "node:fs/promises";
import { isRecord } from "../protocol/request-check.js";
import { type ByteRange, copyLines, placedLines, readBlocks } from "./lines.js";
import { outlineOf } from "./outline.js";
import type { RowResult } from "./row.js";
import { RowIndex } from "./row-index.js";

/** A later line for a row replaces an earlier one, and so do later notes and outputs. A null result makes its row pending. */
export type ProgressLine =
  { row: number; result: RowResult | null } | { note: unknown } | { outputs: string[] };

/** What comes before a result's own JSON in its line. A brace and a line feed follow the JSON. */
export const resultPrefix = (row: number) => `{"row":${row},"result":`;

export function parseObject(text: string): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(text);
    return isRecord(value) ? value : {};
  } catch {
    return {};
  }
}

/** Whole lines, and of a long one its outline. One that a power cut filled with rubbish has no `line`, so its row runs again. */
export async function* progressLines(
  file: FileHandle,
  rows: number,
): AsyncGenerator<ByteRange & { line?: ProgressLine }> {
  for await (const { text, start, end, ended } of placedLines(file)) {
    if (!ended) return;
    const value = parseObject(text ?? (await outlineOf(readBlocks(file, { start, end }))));
    const isRow = Number.isInteger(value.row) && Number(value.row) >= 0 && Number(value.row) < rows;
    const isResult = isRow && (value.result === null || isRecord(value.result));
    const isValid = isResult || "note" in value || Array.isArray(value.outputs);
    yield { line: isValid ? (value as ProgressLine) : undefined, start, end: end + 1 };
  }
}

export async function indexResults(file: FileHandle, rows: number, isWanted = (_row: number) => true) {
  const index = new RowIndex(file.fd, rows);
  for await (const { line, start, end } of progressLines(file, rows)) {
    if (!line || !("row" in line) || !isWanted(line.row)) continue;
    const resultStart = start + resultPrefix(line.row).length;
    index.setRange(line.row, { start: resultStart, end: line.result ? end - "}\n".length : resultStart });
  }
  return index;
}

/** The results as JSONL, in blocks and in the input's order. */
export async function* resultsIn(
  file: FileHandle,
  rows: number,
  isWanted?: (row: number) => boolean,
): AsyncGenerator<Buffer> {
  yield* copyLines((await indexResults(file, rows, isWanted)).ranges());
}
