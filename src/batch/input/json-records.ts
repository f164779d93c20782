// Reads plain JSON records, as JSONL or as one array. The table's columns are all the keys that they have.
import { PlateauError } from "../../protocol/errors.js";
import type { Limits } from "../../protocol/limits.js";
import { checkJsonDepth } from "../../protocol/request-check.js";
import { type Cell, cellOfJson, textOf } from "../table/cell.js";
import { MAX_COLUMNS, type Records, unreadable } from "../table/records.js";
import { RowCounts } from "../table/row-counts.js";
import { fold } from "../table/template.js";
import { readJsonArray } from "./json-array.js";
import { isJsonArray, readJsonLines } from "./json-lines.js";
import type { TextFile } from "./text-file.js";

export async function openJsonRecords(file: TextFile, limits: Limits): Promise<Records> {
  const isArray = isJsonArray(await file.head());
  const lines = () => (isArray ? readJsonArray : readJsonLines)(file, limits.maxRequestBytes);
  const columns: string[] = [];
  const indexes = new Map<string, number>();
  let firstFault: PlateauError | undefined;
  for await (const found of lines()) {
    if ("fault" in found) firstFault ??= found.fault;
    const keys = "value" in found ? Object.keys(found.value) : [];
    for (const key of keys.filter((name) => !indexes.has(name))) {
      // Records may spell one key in different ways. It is another column only when a record has both.
      const existing = columns.findIndex(
        (name, at) => fold(name) === fold(key) && !keys.some((other) => indexes.get(other) === at),
      );
      indexes.set(key, existing >= 0 ? existing : columns.push(key) - 1);
      if (indexes.size > MAX_COLUMNS)
        throw unreadable(`The records have over ${MAX_COLUMNS} different keys.`);
    }
  }
  if (columns.length === 0 && firstFault) throw unreadable(`No record can be read. ${firstFault.message}`);

  const counts = new RowCounts();
  return {
    columns,
    unit: isArray ? "Row" : "Line",
    notices: [],
    counts,
    async *read() {
      let previous: number | undefined;
      for await (const found of lines()) {
        const { line } = found;
        if (previous !== undefined) counts.skipBlank(line - previous - 1);
        previous = line;
        const cells: (Cell | undefined)[] = [];
        try {
          if ("fault" in found) throw found.fault;
          checkJsonDepth(found.value, limits.maxJsonDepth);
          for (const [key, value] of Object.entries(found.value)) {
            // An array is a table's export, where null is an empty cell. In JSONL it counts as a missing value.
            cells[indexes.get(key) ?? columns.length] = cellOfJson(value) ?? (isArray ? null : undefined);
          }
          // An array that was exported from a sheet has its empty rows too.
          if (isArray ? counts.admits(cells.map(textOf)) : counts.admit()) yield { line, cells };
        } catch (fault) {
          if (!(fault instanceof PlateauError)) throw fault;
          counts.admit();
          yield { line, cells, fault };
        }
      }
    },
  };
}
