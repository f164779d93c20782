// Reads a workbook's records as its sheet shows them.
import type { FileHandle } from "node:fs/promises";
import { quote } from "../../protocol/request-check.js";
import { cellOfJson, promptTextOf } from "../table/cell.js";
import { Names } from "../table/column.js";
import { headerNotices } from "../table/header.js";
import type { Records, TableRecord } from "../table/records.js";
import { RowCounts } from "../table/row-counts.js";
import type { UnpackLimit } from "../table/unpack-limit.js";
import { Archive } from "./archive.js";
import { LayoutCursor } from "./layout.js";
import { linkColumnName, type Scan, scan } from "./scan.js";
import { readSheet } from "./sheet.js";
import { findHeader, namesOf, type SheetHeader } from "./sheet-header.js";
import type { StringStore } from "./string-store.js";
import { openWorkbook, type Workbook } from "./workbook.js";

export interface WorkbookOptions {
  fields: string[];
  /** The user's --sheet. */
  sheet?: string;
  limit: UnpackLimit;
  /** An empty store, which must stay open while the records are read. */
  strings: StringStore;
}

type SheetTable = SheetHeader & Scan & { workbook: Workbook; names: string[] };

function noticesOf(table: SheetTable, isSheetNamed: boolean): string[] {
  const { workbook, sheet, unsavedFormula } = table;
  const others = workbook.sheets.filter((other) => other !== sheet && !other.isHidden);
  const notices = headerNotices(table);
  if (others.length > 0 && !isSheetNamed)
    notices.unshift(`Only the sheet ${quote(sheet.name)} is read. --sheet can name ${namesOf(others)}.`);
  if (unsavedFormula) {
    const fix = "Open the workbook in a spreadsheet, recalculate it, and save it.";
    notices.push(`Formulas such as the one in ${unsavedFormula} have no saved value. ${fix}`);
  }
  return notices;
}

async function* recordsOf(
  table: SheetTable,
  counts: RowCounts,
  limit: UnpackLimit,
): AsyncGenerator<TableRecord> {
  const { workbook, sheet, layout, used, linked, placeholders, names } = table;
  const headerRow = table.rowsAbove + 1;
  // A heading that is merged down into the table is no record's value.
  const merges = layout.merges.filter(({ top }) => top > headerRow);
  const cursor = new LayoutCursor(workbook, { ...layout, merges });
  let previous = headerRow;
  let characters = 0;
  for await (const row of readSheet(workbook, sheet)) {
    if (row.number <= headerRow || row.cells.size === 0) continue;
    counts.skipBlank(Math.max(0, row.number - previous - 1));
    previous = row.number;
    for (const column of row.formulas.keys()) if (placeholders.has(column)) row.cells.set(column, undefined);
    cursor.enter(row);

    // Only its own cells make a row a record: one that a merge makes two rows tall is still one record.
    const own = used.map((column) => promptTextOf(row.cells.get(column)));
    const hasUnsavedFormula = [...row.cells.values()].includes(undefined);
    if (!(hasUnsavedFormula ? counts.admit() : counts.admits(own, names))) continue;
    counts.hidden += Number(row.isHidden);
    const cells = used.map((column) => cursor.cellAt(column));
    // A merge repeats its text, which the scan did not count.
    for (const cell of cells) characters += (cell?.text.length ?? 0) + (cell?.link?.length ?? 0);
    limit.check(characters);
    const links = linked.map((column) => cellOfJson(cursor.cellAt(column)?.link || null));
    yield { line: row.number, cells: [...cells, ...links] };
  }
}

export async function openXlsx(
  file: FileHandle,
  { fields, sheet, limit, strings }: WorkbookOptions,
): Promise<Records> {
  const workbook = await openWorkbook(await Archive.open(file, limit), strings, limit);
  const header = await findHeader(workbook, fields, sheet);
  const found = await scan(workbook, header, limit);
  const nameOf = (column: number) => header.columns[column] ?? "";
  const table = { ...header, ...found, workbook, names: found.used.map(nameOf) };
  const taken = new Names(table.names);
  const counts = new RowCounts();
  return {
    columns: [...table.names, ...found.linked.map((column) => taken.unused(linkColumnName(nameOf(column))))],
    unit: "Row",
    notices: noticesOf(table, Boolean(sheet)),
    counts,
    read: () => recordsOf(table, counts, limit),
  };
}
