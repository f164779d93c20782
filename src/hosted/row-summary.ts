// What a window needs to know of each row. A row's text stays in its file until the row is sent.
import type { OrderedRow } from "../batch/first-pass.js";
import type { LineFile } from "../batch/line-file.js";
import { type ByteRange, type FileRange, placedLines, readRange } from "../batch/lines.js";
import { isRejected } from "../batch/row.js";
import type { ReplyExtent } from "../operations/operation.js";
import { operationOf } from "../operations/registry.js";
import { parseJson } from "../protocol/json.js";
import { defineTask, LIGHT_BYTES } from "../system/side-thread.js";

export interface RowSummary extends ByteRange {
  index: number;
  /** As in OrderedRow. */
  shared: number;
  model: string | undefined;
  reply: ReplyExtent;
}

/** Null for a row that the first pass rejected. */
export function summarize({ text, descriptor, ...range }: FileRange & { text?: string }): RowSummary | null {
  const row = parseJson(text ?? readRange(descriptor, range).toString()) as OrderedRow;
  if (isRejected(row)) return null;
  const { url, body } = row.request;
  const reply = operationOf(url).replyExtent(body);
  return { ...range, index: row.index, shared: row.shared, model: body.model ?? undefined, reply };
}

const summarizeAside = defineTask(import.meta.url, summarize);

export async function* summarizeRows({ file }: LineFile): AsyncGenerator<RowSummary> {
  for await (const { text, start, end } of placedLines(file)) {
    const summary = await summarizeAside(
      { text, descriptor: file.fd, start, end },
      { heavy: end - start > LIGHT_BYTES },
    );
    if (summary) yield summary;
  }
}
