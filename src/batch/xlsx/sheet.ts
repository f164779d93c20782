// Reads a sheet's rows, one at a time.
import type { TypedCell } from "../table/cell.js";
import { formatTime, parseTime } from "../table/dates.js";
import type { XmlHandler } from "./archive.js";
import { MAX_SHEET_COLUMNS } from "./limits.js";
import { TextGatherer } from "./strings.js";
import type { Sheet, Workbook } from "./workbook.js";

export interface SheetRow {
  /** From 1, as a spreadsheet shows it. */
  number: number;
  /** By column, from 0. An empty cell has no entry, and a formula with no saved value is undefined. */
  cells: Map<number, TypedCell | undefined>;
}

/** "A" is 0, and "AA" is 26. */
export function columnLetters(index: number): string {
  return (
    (index >= 26 ? columnLetters(Math.floor(index / 26) - 1) : "") + String.fromCharCode(65 + (index % 26))
  );
}

function columnOf(reference: string): number {
  let number = 0;
  for (const letter of reference.replace(/[^A-Z]/g, "")) number = 26 * number + letter.charCodeAt(0) - 64;
  return number - 1;
}

/** `kind` is the cell's `t` attribute. An error such as #N/A is text. */
function cellOf(workbook: Workbook, kind: string, style: number, stored: string): TypedCell {
  if (kind === "n") return workbook.readNumber(stored.trim(), style);
  if (kind === "b") return { type: "boolean", text: String(stored === "1" || stored === "true") };
  if (kind !== "d")
    return { type: "text", text: kind === "s" ? workbook.strings.get(Number(stored)) : stored };
  const type = !stored.includes(":") ? "date" : stored.includes("-") ? "datetime" : "time";
  return { type, text: formatTime(type, parseTime(stored)) };
}

export function readSheet(workbook: Workbook, { path }: Sheet): AsyncGenerator<SheetRow> {
  const found: SheetRow[] = [];
  const gatherer = new TextGatherer();
  let row: SheetRow = { number: 0, cells: new Map() };
  let cell = { column: -1, kind: "n", style: 0, isFormula: false };

  // A row or a cell that does not give its place follows the one before it.
  const handler: XmlHandler = {
    open(name, attribute) {
      if (name === "row") {
        row = { number: Number(attribute("r")) || row.number + 1, cells: new Map() };
        cell.column = -1;
      } else if (name === "c") {
        const reference = attribute("r");
        const column = reference ? columnOf(reference) : cell.column + 1;
        if (column < 0 || column >= MAX_SHEET_COLUMNS) throw new Error("a cell is outside its sheet");
        cell = { column, kind: attribute("t") ?? "n", style: Number(attribute("s") ?? 0), isFormula: false };
      } else if (name === "f") cell.isFormula = true;
      gatherer.open(name);
    },
    text: (text) => gatherer.text(text),
    close(name) {
      gatherer.close(name);
      if (name === "row") found.push(row);
      if (name !== "c") return;
      const stored = gatherer.take();
      if (stored !== "") row.cells.set(cell.column, cellOf(workbook, cell.kind, cell.style, stored));
      else if (cell.isFormula && cell.kind !== "str") row.cells.set(cell.column, undefined);
    },
  };
  return workbook.archive.stream(path, handler, found);
}
