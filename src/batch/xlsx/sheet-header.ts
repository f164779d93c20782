// Finds a workbook's table: the first sheet that has the prompt's fields, and the row there that names them.
import { quote } from "../../protocol/request-check.js";
import { promptTextOf } from "../table/cell.js";
import { absentFields, type Header, likeliestHeader, MAX_TITLE_ROWS } from "../table/header.js";
import { unreadable } from "../table/records.js";
import { fold } from "../table/template.js";
import { quotedList } from "../table/wording.js";
import { type Layout, LayoutCursor, readLayout } from "./layout.js";
import { readSheet } from "./sheet.js";
import type { Sheet, Workbook } from "./workbook.js";

export interface SheetHeader extends Header {
  sheet: Sheet;
  layout: Layout;
}

export const namesOf = (sheets: Sheet[]) => quotedList(sheets.map(({ name }) => name));

async function headerOf(
  workbook: Workbook,
  sheet: Sheet,
  fields: string[],
): Promise<SheetHeader | undefined> {
  const layout = await readLayout(workbook, sheet);
  const cursor = new LayoutCursor(workbook, layout);
  // A heading that is merged downwards is in each of its rows. One that is merged across names its first column.
  const nameAt = (column: number) =>
    (cursor.mergeAt(column)?.left ?? column) === column ? promptTextOf(cursor.cellAt(column)).trim() : "";
  const candidates: SheetHeader[] = [];
  let length = 0;
  for await (const row of readSheet(workbook, sheet)) {
    cursor.enter(row);
    if (row.cells.size === 0) continue;
    length = Math.max(length, Math.max(...row.cells.keys()) + 1);
    const columns = Array.from({ length }, (_, at) => nameAt(at));
    // A header of two rows ends at the lower one.
    const continuesAbove = columns.some(
      (name, at) => name && (cursor.mergeAt(at)?.top ?? row.number) < row.number,
    );
    if (continuesAbove && fields.length > 0 && absentFields(columns, fields).length === 0) candidates.pop();
    if (candidates.push({ sheet, layout, rowsAbove: row.number - 1, columns }) === MAX_TITLE_ROWS) break;
  }
  return likeliestHeader(candidates, fields);
}

/** If no sheet has all the fields, it is the one that has most. `named` is the user's --sheet. */
export async function findHeader(workbook: Workbook, fields: string[], named?: string): Promise<SheetHeader> {
  const sheets = workbook.sheets.filter(({ name, isHidden }) =>
    named ? fold(name) === fold(named) : !isHidden,
  );
  if (named && sheets.length === 0)
    throw unreadable(`No sheet is named ${quote(named)}. The sheets are: ${namesOf(workbook.sheets)}.`);
  let nearest: SheetHeader | undefined;
  for (const sheet of sheets) {
    const header = await headerOf(workbook, sheet, fields);
    if (header && absentFields(header.columns, fields).length === 0) return header;
    nearest = likeliestHeader([nearest ?? [], header ?? []].flat(), fields);
  }
  if (!nearest) throw unreadable("The file has no rows.");
  return nearest;
}
