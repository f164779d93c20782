// What a workbook's sheets share: their names, the strings, and the number formats.
import { unreadable } from "../table/records.js";
import type { UnpackLimit } from "../table/unpack-limit.js";
import { type Archive, isTrue, type XmlHandler } from "./archive.js";
import { NumberFormat } from "./number-format.js";
import { partsOf } from "./relationships.js";
import type { StringStore } from "./string-store.js";
import { TextGatherer } from "./strings.js";

/** What a shared string counts for, however short it is. An empty one takes 5 bytes, and as long to read as any. */
const SHARED_STRING_BYTES = 128;

export interface Sheet {
  name: string;
  path: string;
  isHidden: boolean;
}

export interface Workbook {
  archive: Archive;
  sheets: Sheet[];
  /** The shared strings, and after them whatever else is too much for memory. */
  strings: StringStore;
  /** Whether a library wrote it, and left its formulas for a spreadsheet to calculate. */
  isUncalculated: boolean;
  sharedString(index: number): string;
  /** By the index of a cell's style. */
  formatOf(style: number): NumberFormat;
}

/** By the attributes of `calcPr`. The second form is XlsxWriter's, when calculation is manual. */
function awaitsCalculation(attribute: (name: string) => string | undefined): boolean {
  return (
    isTrue(attribute("fullCalcOnLoad")) ||
    (attribute("calcOnSave") === "0" && attribute("calcId") === "124519")
  );
}

/** The number format of each style. */
async function readFormats(archive: Archive, path: string): Promise<(number | string)[]> {
  const codes = new Map<number, string | undefined>();
  const formats: (number | string)[] = [];
  let inCellStyles = false;
  await archive.parse(path, {
    open(name, attribute) {
      if (name === "cellXfs") inCellStyles = true;
      const id = Number(attribute("numFmtId") ?? 0);
      if (name === "numFmt") codes.set(id, attribute("formatCode"));
      if (name === "xf" && inCellStyles) formats.push(codes.get(id) ?? id);
    },
    close(name) {
      if (name === "cellXfs") inCellStyles = false;
    },
  });
  return formats;
}

async function storeSharedStrings(archive: Archive, path: string, strings: StringStore, limit: UnpackLimit) {
  const found: string[] = [];
  const gatherer = new TextGatherer();
  const handler: XmlHandler = {
    open: (name) => gatherer.open(name),
    text: (text) => gatherer.text(text),
    close: (name) => (name === "si" ? found.push(gatherer.take().inline) : gatherer.close(name)),
  };
  for await (const texts of archive.stream(path, handler, found)) {
    await strings.append(texts);
    limit.check(SHARED_STRING_BYTES * strings.length);
  }
}

/** `strings` is empty. */
export async function openWorkbook(
  archive: Archive,
  strings: StringStore,
  limit: UnpackLimit,
): Promise<Workbook> {
  const main = (await partsOf(archive, "")).find(({ kind }) => kind === "officeDocument")?.target;
  if (!main || !/workbook[^/]*\.xml$/i.test(main)) {
    throw unreadable(
      "The file is a zip archive, but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV.",
    );
  }
  const parts = await partsOf(archive, main);
  const sheets: Sheet[] = [];
  let is1904 = false;
  let isUncalculated = false;
  await archive.parse(main, {
    open(name, attribute) {
      if (name === "workbookPr") is1904 ||= isTrue(attribute("date1904"));
      if (name === "calcPr") isUncalculated = awaitsCalculation(attribute);
      const part = name === "sheet" ? parts.find(({ id }) => id === attribute("id")) : undefined;
      if (part?.kind !== "worksheet") return;
      const isHidden = (attribute("state") ?? "visible") !== "visible";
      sheets.push({ name: attribute("name") ?? "", path: part.target, isHidden });
    },
  });

  const pathOf = (wanted: string) => parts.find(({ kind }) => kind === wanted)?.target;
  const stringsPath = pathOf("sharedStrings");
  // Absent strings are an error only once a cell names one. Absent styles would turn dates into numbers unseen.
  if (stringsPath && archive.has(stringsPath)) await storeSharedStrings(archive, stringsPath, strings, limit);
  const sharedCount = strings.length;
  function sharedString(index: number): string {
    if (Number.isInteger(index) && index >= 0 && index < sharedCount) return strings.get(index);
    throw new Error(`it has no shared string ${index}`);
  }

  const stylesPath = pathOf("styles");
  const formats = stylesPath ? await readFormats(archive, stylesPath) : [];
  const parsed = new Map<number | string, NumberFormat>();
  function formatOf(style: number): NumberFormat {
    const name = formats[style] ?? 0;
    const format = parsed.get(name) ?? new NumberFormat(name, is1904);
    parsed.set(name, format);
    return format;
  }
  return { archive, sheets, strings, isUncalculated, sharedString, formatOf };
}
