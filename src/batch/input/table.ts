// Reads CSV and TSV as spreadsheets save them. The header is the line that names the prompt's fields.
import { pipeline } from "node:stream";
import { CsvError, type Options, parse } from "csv-parse";
import { parse as parseText } from "csv-parse/sync";
import { badRequest } from "../../protocol/errors.js";
import { CODE_FENCE, END_OF_FILE_MARK } from "./json-lines.js";
import { fold, missingField, type Records } from "./template.js";
import { type TextFile, unreadable } from "./text-file.js";

const DELIMITERS = [",", "\t", ";", "|"];
/** For a file of one column, in which a comma is only a comma. */
const NO_DELIMITER = "\0\0\0\0";
const MAX_TITLE_RECORDS = 30;
/** A larger record is taken for a quote that is never closed. */
const MAX_RECORD_BYTES = 64 * 2 ** 20;

const DIALECT: Options = {
  record_delimiter: ["\r\n", "\n", "\r"],
  relax_column_count: true,
  relax_quotes: true,
};

interface Header {
  delimiter: string;
  /** Blank lines and titles above it. */
  recordsAbove: number;
  columns: string[];
  /** Whether a space follows each delimiter. */
  spaced: boolean;
}

const isBlank = (cell: string) => cell.trim() === "" || cell === END_OF_FILE_MARK;
const width = (cells: string[]) => cells.filter((cell) => !isBlank(cell)).length;
const lineBreaks = (cell: string) => cell.match(/\r\n|\r|\n/g)?.length ?? 0;

function candidates(head: string, delimiter: string): Header[] {
  const options = { ...DIALECT, delimiter, to: MAX_TITLE_RECORDS, skip_records_with_error: true };
  return parseText(head, options).map((cells, recordsAbove) => {
    const named = cells.slice(0, cells.findLastIndex((cell) => !isBlank(cell)) + 1);
    const spaced = named.length > 1 && named.slice(1).every((cell) => cell.startsWith(" "));
    const columns = named.map((cell) => (spaced ? cell.trim().replace(/^"(.*)"$/, "$1") : cell.trim()));
    return { delimiter, recordsAbove, columns, spaced };
  });
}

function findHeader(head: string, fields: string[]): Header {
  const all = DELIMITERS.flatMap((delimiter) => candidates(head, delimiter));
  const absent = ({ columns }: Header) => fields.filter((field) => !columns.map(fold).includes(fold(field)));
  // A title usually has one cell, so a line with several is the likelier header.
  const isLone = ({ columns }: Header) => Number(width(columns) < 2);
  const [best] = all
    .filter(({ columns }) => columns.length > 0)
    .sort(
      (a, b) =>
        absent(a).length - absent(b).length ||
        isLone(a) - isLone(b) ||
        a.recordsAbove - b.recordsAbove ||
        width(b.columns) - width(a.columns),
    );
  if (!best)
    throw unreadable(head.trim() ? "A quote in the header is never closed." : "The file has no rows.");
  const [field] = absent(best);
  if (field !== undefined) throw missingField(field, best.columns);
  const parts = all.filter(({ recordsAbove }) => recordsAbove === best.recordsAbove);
  const hasDelimiter = parts.some(({ columns }) => columns.length > 1) || headerEndsInDelimiter(head, best);
  return hasDelimiter ? best : { ...best, delimiter: NO_DELIMITER };
}

function headerEndsInDelimiter(head: string, { delimiter, recordsAbove }: Header): boolean {
  const options = { ...DIALECT, delimiter, to: recordsAbove + 1, skip_records_with_error: true };
  return (parseText(head, options)[recordsAbove]?.length ?? 0) > 1;
}

function unclosedQuote(line: number) {
  const fix = 'Put the cell in quotes, and write each quote inside it twice ("").';
  return unreadable(
    `A quote on line ${line} is never closed, so the rows after it cannot be told apart. ${fix}`,
  );
}

/** Records with the line that each starts on. */
async function* readRecords(file: TextFile, { delimiter, spaced }: Header) {
  let nextLine = 1;
  const parser = parse({
    ...DIALECT,
    delimiter,
    ltrim: spaced,
    raw: true,
    max_record_size: MAX_RECORD_BYTES,
    on_record: (found) => {
      const { record, raw } = found as unknown as { record: string[]; raw: string };
      const line = nextLine++;
      for (const cell of record) {
        const breaks = lineBreaks(cell);
        // Stray quotes are forgiven within a line. Across lines, two of them would swallow the rows between.
        if (breaks > 0 && !raw.includes(`"${cell.replaceAll('"', '""')}"`)) throw unclosedQuote(line);
        nextLine += breaks;
      }
      return [String(line), ...record];
    },
  });
  try {
    for await (const [line, ...cells] of pipeline(file.blocks(), parser, () => {}) as AsyncIterable<
      string[]
    >) {
      yield { line: Number(line), cells: cells.map((cell) => cell.replace(/\r\n?/g, "\n")) };
    }
  } catch (error) {
    throw error instanceof CsvError ? unclosedQuote(nextLine) : error;
  }
}

export async function openTable(file: TextFile, fields: string[]): Promise<Records> {
  const header = findHeader(await file.head(), fields);
  const { columns } = header;
  // Files that were joined, or exported in pages, have their header again further down.
  const repeatsHeader = (cells: string[]) =>
    columns.length > 1 && columns.every((name, at) => cells[at]?.trim() === name);
  return {
    columns,
    notice:
      header.recordsAbove > 0
        ? `The header is row ${header.recordsAbove + 1}. The rows above it are skipped.`
        : undefined,
    async *read() {
      let above = header.recordsAbove + 1;
      for await (const { line, cells } of readRecords(file, header)) {
        if (above-- > 0 || cells.every(isBlank) || repeatsHeader(cells)) continue;
        if (CODE_FENCE.test(cells.join())) continue;
        const fault = cells.slice(columns.length).every(isBlank)
          ? file.damageIn(cells.join())
          : badRequest(
              "too_many_cells",
              `Line ${line} has ${cells.length} cells, but the header has ${columns.length}. ` +
                `Put quotes around a cell that holds ${JSON.stringify(header.delimiter)}.`,
            );
        yield { line, cells: cells.slice(0, columns.length), fault };
      }
    },
  };
}
