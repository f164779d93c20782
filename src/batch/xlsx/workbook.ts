// What a workbook's sheets share: their names, the strings, and the number formats.
import { posix } from "node:path";
import type { LineFile } from "../line-file.js";
import type { TypedCell } from "../table/cell.js";
import { unreadable } from "../table/records.js";
import type { Archive } from "./archive.js";
import { numberReader } from "./numbers.js";
import { SharedStrings } from "./strings.js";

export interface Sheet {
  name: string;
  path: string;
  isHidden: boolean;
}

export interface Workbook {
  archive: Archive;
  sheets: Sheet[];
  strings: SharedStrings;
  /** Makes a cell of a stored number, by the index of its style. */
  readNumber(stored: string, style: number): TypedCell;
}

/** The parts that the part at `path` refers to. The archive's own are those of "". */
async function relationshipsOf(archive: Archive, path: string) {
  const { dir: folder, base } = posix.parse(path);
  const list = posix.join(folder, "_rels", `${base}.rels`);
  const found: { id?: string; kind: string; path: string }[] = [];
  if (!archive.has(list)) return found;
  await archive.parse(list, {
    open(name, attribute) {
      if (name !== "Relationship") return;
      const target = posix.resolve("/", folder, attribute("Target") ?? "").slice(1);
      found.push({ id: attribute("Id"), kind: posix.basename(attribute("Type") ?? ""), path: target });
    },
  });
  return found;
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

/** `scratch` is an empty file. */
export async function openWorkbook(archive: Archive, scratch: LineFile): Promise<Workbook> {
  const main = (await relationshipsOf(archive, "")).find(({ kind }) => kind === "officeDocument");
  if (!main || !/workbook[^/]*\.xml$/i.test(main.path)) {
    throw unreadable(
      "The file is a zip archive, but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV.",
    );
  }
  const parts = await relationshipsOf(archive, main.path);
  const sheets: Sheet[] = [];
  let is1904 = false;
  await archive.parse(main.path, {
    open(name, attribute) {
      if (name === "workbookPr") is1904 ||= /^(1|true)$/.test(attribute("date1904") ?? "");
      const part = name === "sheet" ? parts.find(({ id }) => id === attribute("id")) : undefined;
      if (part?.kind !== "worksheet") return;
      const isHidden = (attribute("state") ?? "visible") !== "visible";
      sheets.push({ name: attribute("name") ?? "", path: part.path, isHidden });
    },
  });

  const pathOf = (wanted: string) => parts.find(({ kind }) => kind === wanted)?.path;
  const stringsPath = pathOf("sharedStrings");
  const strings = new SharedStrings(scratch);
  // Absent strings are an error only once a cell names one. Absent styles would turn dates into numbers unseen.
  if (stringsPath && archive.has(stringsPath)) await strings.load(archive, stringsPath);
  const stylesPath = pathOf("styles");
  const formats = stylesPath ? await readFormats(archive, stylesPath) : [];
  const readers = new Map<number | string, ReturnType<typeof numberReader>>();
  function readNumber(stored: string, style: number): TypedCell {
    const format = formats[style] ?? 0;
    const read = readers.get(format) ?? numberReader(format, is1904);
    readers.set(format, read);
    return read(stored);
  }
  return { archive, sheets, strings, readNumber };
}
