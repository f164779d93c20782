// A first reading of a workbook's table, for what only a whole column can tell. Any damage shows here too.
import { textOf } from "../table/cell.js";
import { MAX_COLUMNS, unreadable } from "../table/records.js";
import { CELL_BYTES, type UnpackLimit } from "../table/unpack-limit.js";
import { LayoutCursor } from "./layout.js";
import { columnLetters } from "./references.js";
import { readSheet } from "./sheet.js";
import type { SheetHeader } from "./sheet-header.js";
import type { Workbook } from "./workbook.js";

export interface Scan {
  /** The columns that hold anything, from the left. */
  used: number[];
  /** The columns with a link whose target the row does not spell out. */
  linked: number[];
  /** The columns whose formulas were saved as 0, without being calculated. */
  placeholders: Set<number>;
  /** The reference of one formula with no saved value. */
  unsavedFormula: string | undefined;
}

export const linkColumnName = (name: string) => `${name}_link`;

const bareAddress = (text: string) => text.replace(/^(https?:\/\/|mailto:)|\/$/g, "");
const fromTheLeft = (columns: Set<number>) => [...columns].sort((one, other) => one - other);

export async function scan(workbook: Workbook, header: SheetHeader, limit: UnpackLimit): Promise<Scan> {
  const { sheet, layout, rowsAbove, columns } = header;
  const cursor = new LayoutCursor(workbook, layout);
  const columnNamed = new Map(columns.map((name, at) => [name, at]));
  const used = new Set(columns.flatMap((name, at) => (name ? at : [])));
  const linked = new Set<number>();
  const calculated = new Set<number>();
  const firstZeros = new Map<number, string>();
  let unsavedFormula: string | undefined;
  let rows = 0;
  let characters = 0;
  for await (const row of readSheet(workbook, sheet)) {
    const { number, cells, formulas } = row;
    if (number <= rowsAbove + 1 || cells.size === 0) continue;
    cursor.enter(row);
    for (const [column, cell] of cells) {
      used.add(column);
      characters += textOf(cell).length + (cell?.link?.length ?? 0);
      if (!cell) unsavedFormula ??= columnLetters(column) + number;
      if (!cell?.link) continue;
      // An output of ours already has the targets in a column.
      const beside = cells.get(columnNamed.get(linkColumnName(columns[column] ?? "")) ?? -1);
      if (bareAddress(cell.link) !== bareAddress(cell.text) && cell.link !== beside?.text) linked.add(column);
    }
    for (const [column, { isZero }] of formulas) {
      if (!isZero) calculated.add(column);
      else if (!firstZeros.has(column)) firstZeros.set(column, columnLetters(column) + number);
    }
    if (used.size + linked.size > MAX_COLUMNS) throw unreadable(`The sheet has over ${MAX_COLUMNS} columns.`);
    // Every cell may name one long shared string, which the sizes of the parts do not show.
    limit.check(characters + CELL_BYTES * used.size * ++rows);
  }
  // A library saves 0 for every formula, unless it is given the values. Then a 0 among them is a real one.
  const zeros = workbook.isUncalculated ? [...firstZeros].filter(([column]) => !calculated.has(column)) : [];
  return {
    used: fromTheLeft(used),
    linked: fromTheLeft(linked),
    placeholders: new Set(zeros.map(([column]) => column)),
    unsavedFormula: unsavedFormula ?? zeros[0]?.[1],
  };
}
