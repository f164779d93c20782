// Parquet files through the batch command's reader and writer, in this process and with no model.
import { dirname } from "node:path";
import { openInput } from "../../../dist/batch/input/input.js";
import { openInputFile } from "../../../dist/batch/input/input-file.js";
import { JoinedColumns } from "../../../dist/batch/input/joined-columns.js";
import { replaceFile } from "../../../dist/batch/line-file.js";
import { parquetBlocks } from "../../../dist/batch/parquet/write.js";
import { cellOfJson, promptTextOf } from "../../../dist/batch/table/cell.js";
import { Column } from "../../../dist/batch/table/column.js";
import { DEFAULT_LIMITS } from "../../../dist/protocol/limits.js";

/** The files as one table. Each must have a column named `id`. */
export async function tableOf(...paths) {
  const joined = new JoinedColumns();
  const rows = [];
  for (const path of paths) {
    const file = await openInputFile(path, {
      scratchFolder: dirname(path),
      signal: new AbortController().signal,
    });
    try {
      const input = await openInput(file, { prompt: "{{id}}", defaults: {} }, DEFAULT_LIMITS);
      const place = joined.add(input);
      // The command keeps a row's cells as JSON while the model works.
      for await (const { cells } of input.entries) rows.push(JSON.parse(JSON.stringify(place(cells))));
    } finally {
      await file[Symbol.asyncDispose]();
    }
  }
  return { columns: joined.all, rows };
}

/** For each column, what a prompt gets from each row. */
export function promptsOf({ columns, rows }) {
  return Object.fromEntries(columns.map(({ name }, at) => [name, rows.map((row) => promptTextOf(row[at]))]));
}

/** Writes the table with one more column, `answer`. */
export function writeAnswered(path, { columns, rows }) {
  const answered = rows.map((row) => [...columns.map((_, at) => row[at] ?? null), cellOfJson("yes")]);
  return replaceFile(path, parquetBlocks({ columns: [...columns, new Column("answer")], rows: answered }));
}
