// Reads a sheet's rows as they are stored, one at a time.
import { formatBytes } from "../../protocol/units.js";
import type { TypedCell } from "../table/cell.js";
import { unreadable } from "../table/records.js";
import { isTrue, MAX_HELD_BYTES, type XmlHandler } from "./archive.js";
import { MAX_SHEET_COLUMNS } from "./limits.js";
import { columnOf, rangeOf } from "./references.js";
import { TextGatherer, type Texts } from "./strings.js";
import type { Sheet, Workbook } from "./workbook.js";

export interface SheetRow {
  /** From 1, as a spreadsheet shows it. */
  number: number;
  isHidden: boolean;
  /** By column, from 0. An empty cell has no entry, and a formula with no saved value is undefined. */
  cells: Map<number, TypedCell | undefined>;
  /** The columns where a formula has a saved value, and whether that value is 0. */
  formulas: Map<number, { isZero: boolean }>;
}

/** As the XML has it. `kind` is its `t` attribute. */
type StoredCell = { column: number; kind: string; style: number; isFormula: boolean; texts: Texts };
type StoredRow = { number: number; isHidden: boolean; cells: StoredCell[] };

/** As Google Sheets exports a link. */
const LINK_FORMULA = /^HYPERLINK\(\s*"((?:[^"]|"")+)"\s*[,)]/i;

/** Each cell of a row may name one long text, which the size of the row's XML does not show. */
export function checkRowSize(number: number, characters: number): void {
  if (characters > MAX_HELD_BYTES)
    throw unreadable(`Row ${number} unpacks to over ${formatBytes(MAX_HELD_BYTES)}.`);
}

/** An error such as #N/A is text. */
function cellOf(workbook: Workbook, { kind, style }: StoredCell, stored: string): TypedCell {
  const format = workbook.formatOf(style);
  if (kind === "n") return format.ofNumber(stored.trim());
  if (kind === "d") return format.ofIsoDate(stored.trim());
  if (kind === "b") return { type: "boolean", text: String(isTrue(stored)) };
  return format.ofText(kind === "s" ? workbook.sharedString(Number(stored)) : stored);
}

function rowOf(workbook: Workbook, { number, isHidden, cells }: StoredRow): SheetRow {
  const row: SheetRow = { number, isHidden, cells: new Map(), formulas: new Map() };
  let characters = 0;
  for (const found of cells) {
    const { column, kind, isFormula, texts } = found;
    const { inline, value, formula } = texts;
    // Some programs give an inline string a value as well.
    const stored = kind === "inlineStr" ? inline || value : value || inline;
    if (stored === "") {
      if (isFormula && kind !== "str") row.cells.set(column, undefined);
      continue;
    }
    const cell = cellOf(workbook, found, stored);
    const link = LINK_FORMULA.exec(formula)?.[1]?.replaceAll('""', '"');
    row.cells.set(column, link ? { ...cell, link } : cell);
    if (isFormula) row.formulas.set(column, { isZero: kind === "n" && Number(stored) === 0 });
    characters += cell.text.length;
    checkRowSize(number, characters);
  }
  return row;
}

export async function* readSheet(workbook: Workbook, { path }: Sheet): AsyncGenerator<SheetRow> {
  const found: StoredRow[] = [];
  const gatherer = new TextGatherer();
  /** For each column, the last row that a formula fills. Only the first cell of an array holds the formula. */
  const formulaEnds = new Uint32Array(MAX_SHEET_COLUMNS);
  let row: StoredRow = { number: 0, isHidden: false, cells: [] };
  let [column, kind, style] = [-1, "n", 0];

  // A row or a cell that does not give its place follows the one before it.
  const handler: XmlHandler = {
    open(name, attribute) {
      if (name === "row") {
        const number = Number(attribute("r")) || row.number + 1;
        row = { number, isHidden: isTrue(attribute("hidden")), cells: [] };
        column = -1;
      } else if (name === "c") {
        const reference = attribute("r");
        column = reference ? columnOf(reference) : column + 1;
        if (column < 0 || column >= MAX_SHEET_COLUMNS) throw new Error("a cell is outside its sheet");
        kind = attribute("t") ?? "n";
        style = Number(attribute("s") ?? 0);
      } else if (name === "f") {
        const array = attribute("t") === "array" ? rangeOf(attribute("ref")) : undefined;
        formulaEnds.fill(array?.bottom ?? row.number, column, (array?.right ?? column) + 1);
      }
      gatherer.open(name);
    },
    text: (text) => gatherer.text(text),
    close(name) {
      gatherer.close(name);
      if (name === "row") found.push(row);
      if (name !== "c") return;
      const isFormula = (formulaEnds[column] ?? 0) >= row.number;
      if (row.cells.push({ column, kind, style, isFormula, texts: gatherer.take() }) > MAX_SHEET_COLUMNS)
        throw new Error("a row has more cells than a sheet has columns");
    },
  };
  for await (const rows of workbook.archive.stream(path, handler, found))
    for (const stored of rows) yield rowOf(workbook, stored);
}
