// Finds a table's header among titles and empty rows: it is the row that names the prompt's fields.
import { fold } from "./template.js";

/** The header is looked for in this many rows. */
export const MAX_TITLE_ROWS = 30;
/** Old DOS programs end a file with this. */
export const END_OF_FILE_MARK = "\x1a";

export interface Header {
  /** Blank rows and titles above it. */
  rowsAbove: number;
  columns: string[];
}

export const isBlank = (text: string) => text.trim() === "" || text === END_OF_FILE_MARK;
const width = (texts: string[]) => texts.filter((text) => !isBlank(text)).length;

export function absentFields(columns: string[], fields: string[]): string[] {
  const names = new Set(columns.map(fold));
  return fields.filter((field) => !names.has(fold(field)));
}

/** It may still lack some of the fields. */
export function likeliestHeader<Found extends Header>(all: Found[], fields: string[]): Found | undefined {
  const absent = ({ columns }: Header) => absentFields(columns, fields).length;
  // A title usually has one cell, so a row with several is the likelier header.
  const isLone = ({ columns }: Header) => Number(width(columns) < 2);
  return all
    .filter(({ columns }) => width(columns) > 0)
    .sort(
      (a, b) =>
        absent(a) - absent(b) ||
        isLone(a) - isLone(b) ||
        a.rowsAbove - b.rowsAbove ||
        width(b.columns) - width(a.columns),
    )[0];
}

export function headerNotices({ rowsAbove }: Header): string[] {
  return rowsAbove > 0 ? [`The header is row ${rowsAbove + 1}. The rows above it are skipped.`] : [];
}
