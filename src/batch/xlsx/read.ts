// Reads a workbook's records, from the first sheet that has the prompt's fields.
import type { FileHandle } from "node:fs/promises";
import { quote } from "../../protocol/request-check.js";
import type { LineFile } from "../line-file.js";
import { textOf } from "../table/cell.js";
import {
  absentFields,
  type Header,
  headerNotices,
  isBlankOrHeader,
  likeliestHeader,
  MAX_TITLE_ROWS,
} from "../table/header.js";
import { damaged, MAX_COLUMNS, type Records, unreadable } from "../table/records.js";
import { fold, missingField } from "../table/template.js";
import { CELL_BYTES, type UnpackLimit } from "../table/unpack-limit.js";
import { Archive } from "./archive.js";
import { columnLetters, readSheet } from "./sheet.js";
import { openWorkbook, type Sheet, type Workbook } from "./workbook.js";

export interface WorkbookOptions {
  fields: string[];
  /** The user's --sheet. */
  sheet?: string;
  limit: UnpackLimit;
  /** An empty file, which must stay open while the records are read. */
  scratch: LineFile;
}

type SheetHeader = Header & { sheet: Sheet };

const namesOf = (sheets: Sheet[]) =>
  sheets
    .slice(0, 30)
    .map(({ name }) => quote(name))
    .join(", ");

async function headerOf(
  workbook: Workbook,
  sheet: Sheet,
  fields: string[],
): Promise<SheetHeader | undefined> {
  const candidates: SheetHeader[] = [];
  for await (const { number, cells } of readSheet(workbook, sheet)) {
    if (cells.size === 0) continue;
    const length = Math.max(...cells.keys()) + 1;
    const columns = Array.from({ length }, (_, at) => textOf(cells.get(at)).trim());
    if (candidates.push({ sheet, rowsAbove: number - 1, columns }) === MAX_TITLE_ROWS) break;
  }
  return likeliestHeader(candidates, fields);
}

async function findHeader(
  workbook: Workbook,
  { fields, sheet: named }: WorkbookOptions,
): Promise<SheetHeader> {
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
  throw missingField(absentFields(nearest.columns, fields)[0] as string, nearest.columns);
}

/** A first reading of the sheet, for the columns that hold anything. Any damage shows here too. */
async function scan(workbook: Workbook, { sheet, rowsAbove }: SheetHeader, limit: UnpackLimit) {
  const used = new Set<number>();
  let unsavedFormula: string | undefined;
  let rows = 0;
  let characters = 0;
  for await (const { number, cells } of readSheet(workbook, sheet)) {
    if (number <= rowsAbove || cells.size === 0) continue;
    for (const [column, cell] of cells) {
      used.add(column);
      characters += textOf(cell).length;
      if (!cell) unsavedFormula ??= columnLetters(column) + number;
    }
    if (used.size > MAX_COLUMNS) throw unreadable(`The sheet has over ${MAX_COLUMNS} columns.`);
    // Every cell may name one long shared string, which the sizes of the parts do not show.
    limit.check(characters + CELL_BYTES * used.size * ++rows);
  }
  return { used: [...used].sort((a, b) => a - b), unsavedFormula };
}

async function open(file: FileHandle, options: WorkbookOptions): Promise<Records> {
  const workbook = await openWorkbook(await Archive.open(file, options.limit), options.scratch);
  const header = await findHeader(workbook, options);
  const { used, unsavedFormula } = await scan(workbook, header, options.limit);
  const columns = used.map((at) => header.columns[at] ?? "");
  const others = workbook.sheets.filter((sheet) => sheet !== header.sheet && !sheet.isHidden);
  const notices = headerNotices(header);
  if (others.length > 0 && !options.sheet)
    notices.unshift(
      `Only the sheet ${quote(header.sheet.name)} is read. --sheet can name ${namesOf(others)}.`,
    );
  if (unsavedFormula) {
    const fix = "Open the workbook in a spreadsheet, and save it.";
    notices.push(`Formulas such as the one in ${unsavedFormula} have no saved value. ${fix}`);
  }
  return {
    columns,
    unit: "Row",
    notices,
    async *read() {
      try {
        for await (const { number, cells: found } of readSheet(workbook, header.sheet)) {
          if (number <= header.rowsAbove + 1 || found.size === 0) continue;
          const cells = used.map((at) => (found.has(at) ? found.get(at) : null));
          if (cells.includes(undefined) || !isBlankOrHeader(cells.map(textOf), columns))
            yield { line: number, cells };
        }
      } catch (error) {
        throw damaged("workbook", error);
      }
    },
  };
}

export function openXlsx(file: FileHandle, options: WorkbookOptions): Promise<Records> {
  return open(file, options).catch((error) => Promise.reject(damaged("workbook", error)));
}
