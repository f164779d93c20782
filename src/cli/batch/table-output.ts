// A table as lines of text: CSV, TSV, or JSONL with a flat record for each row.
import { stringify } from "csv-stringify/sync";
import { escapeSeparators } from "../../batch/lines.js";
import { jsonOf, textOf } from "../../batch/table/cell.js";
import { distinctNames, type Table } from "../../batch/table/column.js";
import { guard } from "../../batch/table/formula-guard.js";

/** Without a byte-order mark, Excel reads UTF-8 as Windows-1252. With one, many programs misread the first column's name. */
export async function* csvLines(
  { columns, rows }: Table,
  delimiter: string,
  byteOrderMark: boolean,
): AsyncGenerator<string> {
  // A spreadsheet that splits at semicolons or tabs must not find a formula after one.
  const options = { delimiter, eof: false, quoted_match: /[\r\n;\t,]/ };
  const lineOf = (row: string[]) => stringify([row.map(guard)], options);
  const header = lineOf(columns.map(({ name }) => name));
  yield byteOrderMark ? `\ufeff${header}` : header;
  for await (const cells of rows) yield lineOf(cells.map(textOf));
}

export async function* recordLines({ columns, rows }: Table): AsyncGenerator<string> {
  const keys = distinctNames(columns).map((name) => JSON.stringify(name));
  for await (const cells of rows) {
    yield escapeSeparators(`{${keys.map((key, at) => `${key}:${jsonOf(cells[at])}`).join(",")}}`);
  }
}
