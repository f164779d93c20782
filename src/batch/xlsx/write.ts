// Writes a table as a workbook of one sheet, with a filter on its header. The rows stream through yazl.
import { Readable } from "node:stream";
import yazl from "yazl";
import { type Cell, type TypedCell, textOf } from "../table/cell.js";
import { type Column, isDouble, type Table } from "../table/column.js";
import { isTimeType } from "../table/dates.js";
import { MAX_CELL_CHARACTERS } from "./limits.js";
import {
  DECLARATION,
  FIXED_PARTS,
  LINKS_NAMESPACE,
  Links,
  NAMESPACE,
  SHEET_PATH,
  STYLES_PATH,
  Styles,
  WORKBOOK_PATH,
  workbookXml,
} from "./package-parts.js";
import { columnLetters } from "./references.js";
import { relationshipsPath } from "./relationships.js";
import { serialOf } from "./serial-dates.js";
import { escapeText } from "./strings.js";

const TIME_FORMATS = { date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss" };
const BLOCK_CHARACTERS = 64 * 2 ** 10;
const FROZEN_HEADER = '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>';

/** What is gathered while the sheet is written, for the parts that follow it. */
interface Gathered {
  styles: Styles;
  links: Links;
  /** The range of the whole table. */
  range: string;
}

/** An inline string is never run as a formula, whatever it starts with. */
function textXml(reference: string, text: string, style: number): string {
  const content = `<t xml:space="preserve">${escapeText(text.slice(0, MAX_CELL_CHARACTERS))}</t>`;
  return `<c r="${reference}" s="${style}" t="inlineStr"><is>${content}</is></c>`;
}

/** Nothing for a value that a spreadsheet would round, which is then written as text. */
function numberOf({ type, text, stored }: TypedCell, column: Column): number | undefined {
  if (stored !== undefined) return stored;
  if (isTimeType(type)) return serialOf(type, text);
  const isExact = type === "integer" ? !column.hasLongInteger : type === "number" && isDouble(text);
  return isExact && Number.isFinite(Number(text)) ? Number(text) : undefined;
}

function textStyle({ type, text, format }: TypedCell, isLink: boolean, styles: Styles): number {
  if (/^\s*[-+=@]/.test(text)) return Styles.QUOTED;
  if (isLink) return Styles.LINK;
  return type === "text" && format !== undefined ? (styles.withFormat(format) ?? 0) : 0;
}

function cellXml(
  reference: string,
  found: Cell | undefined,
  column: Column,
  { styles, links }: Gathered,
): string {
  if (found == null || textOf(found) === "") return "";
  const cell: TypedCell = typeof found === "string" ? { type: column.type, text: found } : found;
  const isLink = cell.link !== undefined && links.add(reference, cell.link);
  if (cell.type === "boolean") return `<c r="${reference}" t="b"><v>${Number(cell.text === "true")}</v></c>`;
  const number = numberOf(cell, column);
  // The general format would show an integer of 12 digits as 1.2E+11.
  const plainFormat = cell.type === "integer" && cell.text.length > 11 ? "0" : undefined;
  const format = cell.format ?? (isTimeType(cell.type) ? TIME_FORMATS[cell.type] : plainFormat);
  const style = number === undefined || format === undefined ? 0 : styles.withFormat(format);
  if (number === undefined || style === undefined)
    return textXml(reference, cell.text, textStyle(cell, isLink, styles));
  return `<c r="${reference}" s="${style}"><v>${number}</v></c>`;
}

function headXml(columns: Column[]): string {
  const widths = columns.map(({ name, longestText }, at) => {
    const width = Math.min(60, Math.max(10, name.length + 4, longestText + 4));
    return `<col min="${at + 1}" max="${at + 1}" width="${width}" customWidth="1"/>`;
  });
  const names = columns.map(({ name }, at) => textXml(`${columnLetters(at)}1`, name, Styles.HEADER));
  return [
    `${DECLARATION}<worksheet ${NAMESPACE} ${LINKS_NAMESPACE}>`,
    `<sheetViews><sheetView workbookViewId="0">${FROZEN_HEADER}</sheetView></sheetViews>`,
    `<cols>${widths.join("")}</cols><sheetData><row r="1">${names.join("")}</row>`,
  ].join("");
}

async function* sheetXml({ columns, rows }: Table, gathered: Gathered): AsyncGenerator<Buffer> {
  const letters = columns.map((_, at) => columnLetters(at));
  let xml = headXml(columns);
  let number = 1;
  for await (const cells of rows) {
    number++;
    const row = columns.map((column, at) => cellXml(`${letters[at]}${number}`, cells[at], column, gathered));
    xml += `<row r="${number}">${row.join("")}</row>`;
    if (xml.length < BLOCK_CHARACTERS) continue;
    yield Buffer.from(xml);
    xml = "";
  }
  gathered.range = `A1:${letters.at(-1)}${number}`;
  yield Buffer.from(
    `${xml}</sheetData><autoFilter ref="${gathered.range}"/>${gathered.links.xml}</worksheet>`,
  );
}

export async function* xlsxBlocks(table: Table): AsyncGenerator<Buffer> {
  const zip = new yazl.ZipFile();
  const output = zip.outputStream as Readable;
  const fail = (error: Error) => output.destroy(error);
  zip.on("error", fail);
  for (const [path, xml] of Object.entries(FIXED_PARTS)) zip.addBuffer(Buffer.from(DECLARATION + xml), path);
  const gathered = { styles: new Styles(), links: new Links(), range: "" };
  zip.addReadStream(
    Readable.from(sheetXml(table, gathered), { objectMode: false }).on("error", fail),
    SHEET_PATH,
  );
  const addAfterSheet = (path: string, xml: () => string) =>
    zip.addReadStreamLazy(path, (give) => give(null, Readable.from([Buffer.from(DECLARATION + xml())])));
  addAfterSheet(STYLES_PATH, () => gathered.styles.xml);
  addAfterSheet(relationshipsPath(SHEET_PATH), () => gathered.links.relationshipsXml);
  addAfterSheet(WORKBOOK_PATH, () => workbookXml(gathered.range));
  zip.end();
  yield* output;
}
