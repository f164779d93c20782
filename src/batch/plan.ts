// A batch's plan: the file that the first pass writes, with a line of JSON for each row in the order to run them.
import { parseJson } from "../protocol/json.js";
import { LineFile } from "./line-file.js";
import { type ByteRange, placedLines, readRange } from "./lines.js";
import { isRejected, type ReadyRow, type RejectedRow, type Row, type RowHead } from "./row.js";
import { RowIndex } from "./row-index.js";

/** Fields that are the same in every row's body, and may be long. The plan stores them empty. */
export type SharedFields = Record<string, object>;

/** A row without its request, which stays on disk until the row is sent. */
export interface PlannedRow extends RowHead, ByteRange {
  /** How many characters of its sort key the row has in common with the row before. */
  shared: number;
}

/** The request follows the head of its row. No JSON string can contain this text, as its quotes would be escaped. */
const REQUEST_FIELD = ',"request":';
/** A longer last row is not worth keeping in memory for the whole batch. The engine then finds the prefix as rows arrive. */
const MOST_LAST_ROW_BYTES = 64 * 2 ** 10;

export class Plan extends LineFile {
  sharedFields: SharedFields | undefined;

  /** Parses no request, so a long row does not block the event loop. */
  async *rows(): AsyncGenerator<PlannedRow | RejectedRow> {
    await this.flush();
    for await (const { text, start, end } of placedLines(this.file)) {
      const line = text ?? this.jsonOf({ start, end });
      const at = line.indexOf(REQUEST_FIELD);
      yield at < 0 ? JSON.parse(String(line)) : { ...JSON.parse(`${line.slice(0, at)}}`), start, end };
    }
  }

  jsonOf(range: ByteRange): Buffer {
    return readRange(this.file.fd, range);
  }

  read(range: ByteRange): ReadyRow {
    const row = parseJson(this.jsonOf(range).toString()) as Row;
    if (isRejected(row)) throw new Error(`Row ${row.index} was rejected, and has no request.`);
    Object.assign(row.request.body, this.sharedFields);
    return row;
  }

  /** In a sorted plan, the prefix of all the rows is what the first and the last have in common. */
  async lastRow(): Promise<ByteRange | undefined> {
    await this.flush();
    const end = (await this.file.stat()).size - "\n".length;
    const start = Math.max(0, end - MOST_LAST_ROW_BYTES);
    const tail = this.jsonOf({ start, end: Math.max(start, end) });
    const at = tail.lastIndexOf("\n") + 1;
    return (at > 0 || start === 0) && tail.includes(REQUEST_FIELD, at)
      ? { start: start + at, end }
      : undefined;
  }

  /** Where each row that has a request is. `total` counts the batch's rows, those outside the plan included. */
  async index(total: number): Promise<RowIndex> {
    const index = new RowIndex(this.file.fd, total);
    for await (const row of this.rows()) if (!isRejected(row)) index.setRange(row.index, row);
    return index;
  }
}
