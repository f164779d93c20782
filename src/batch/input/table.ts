// Reads CSV and TSV as spreadsheets save them. The header is the line that names the prompt's fields.
import { pipeline } from "node:stream";
import { CsvError, type Options, parse } from "csv-parse";
import { parse as parseText } from "csv-parse/sync";
import { badRequest } from "../../protocol/errors.js";
import { isGuarded, unguard } from "../table/formula-guard.js";
import { type Header, headerNotices, isBlank, likeliestHeader, MAX_TITLE_ROWS } from "../table/header.js";
import { type Records, unreadable } from "../table/records.js";
import { RowCounts } from "../table/row-counts.js";
import { count } from "../table/wording.js";
import { CODE_FENCE } from "./json-lines.js";
import type { TextFile } from "./text-file.js";

const DELIMITERS = [",", "\t", ";", "|"];
/** For a file of one column, in which a comma is only a comma. */
const NO_DELIMITER = "\0\0\0\0";
/** With any titles above it. A survey's export has a whole question in each cell of its header. */
const MAX_HEADER_CHARACTERS = 2 ** 20;
/** A larger record is taken for a quote that is never closed. */
const MAX_RECORD_BYTES = 64 * 2 ** 20;

const DIALECT: Options = {
  record_delimiter: ["\r\n", "\n", "\r"],
  relax_column_count: true,
  relax_quotes: true,
};

interface CsvHeader extends Header {
  delimiter: string;
  /** Unlike `columns`, this counts the blank cells at the end of the line. */
  cellCount: number;
  /** Whether a space follows each delimiter. */
  spaced: boolean;
  /** Whether we wrote the file, and so put an apostrophe before each cell that looks like a formula. */
  guarded: boolean;
}

const lineBreaks = (cell: string) => cell.match(/\r\n|\r|\n/g)?.length ?? 0;

function candidates(head: string, delimiter: string): CsvHeader[] {
  const options = { ...DIALECT, delimiter, to: MAX_TITLE_ROWS, skip_records_with_error: true };
  return parseText(head, options).map((cells, rowsAbove) => {
    const named = cells.slice(0, cells.findLastIndex((cell) => !isBlank(cell)) + 1);
    const spaced = named.length > 1 && named.slice(1).every((cell) => cell.startsWith(" "));
    const names = named.map((cell) => (spaced ? cell.trim().replace(/^"(.*)"$/, "$1") : cell.trim()));
    const guarded = isGuarded(names);
    const columns = guarded ? names.map(unguard) : names;
    return { delimiter, rowsAbove, columns, cellCount: cells.length, spaced, guarded };
  });
}

function findHeader(head: string, fields: string[]): CsvHeader {
  if (head.length >= MAX_HEADER_CHARACTERS && !/[\r\n]/.test(head))
    throw unreadable(`Line 1 is over ${count(MAX_HEADER_CHARACTERS)} characters, the limit for a header.`);
  const all = DELIMITERS.flatMap((delimiter) => candidates(head, delimiter));
  const best = likeliestHeader(all, fields);
  if (!best)
    throw unreadable(head.trim() ? "A quote in the header is never closed." : "The file has no rows.");
  const parts = all.filter(({ rowsAbove }) => rowsAbove === best.rowsAbove);
  const hasDelimiter = best.cellCount > 1 || parts.some(({ columns }) => columns.length > 1);
  return hasDelimiter ? best : { ...best, delimiter: NO_DELIMITER };
}

function unclosedQuote(line: number) {
  const fix = 'Put the cell in quotes, and write each quote inside it twice ("").';
  return unreadable(
    `A quote on line ${line} is never closed, so the rows after it cannot be told apart. ${fix}`,
  );
}

/** Records with the line that each starts on. */
async function* readRecords(
  file: TextFile,
  { delimiter, spaced, guarded }: CsvHeader,
): AsyncGenerator<{ line: number; cells: string[] }> {
  const textOf = (cell: string) => (guarded ? unguard(cell) : cell).replace(/\r\n?/g, "\n");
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
      // csv-parse passes on whatever this returns, though its types allow only a list of cells.
      return { line, cells: record.map(textOf) } as unknown as string[];
    },
  });
  try {
    yield* pipeline(file.blocks(), parser, () => {});
  } catch (error) {
    throw error instanceof CsvError ? unclosedQuote(nextLine) : error;
  }
}

export async function openTable(file: TextFile, fields: string[]): Promise<Records> {
  const header = findHeader(await file.head(MAX_HEADER_CHARACTERS), fields);
  const { columns } = header;
  const counts = new RowCounts();
  return {
    columns,
    unit: "Line",
    notices: headerNotices(header),
    counts,
    async *read() {
      let above = header.rowsAbove + 1;
      for await (const { line, cells } of readRecords(file, header)) {
        if (above-- > 0 || CODE_FENCE.test(cells.join()) || !counts.admits(cells, columns)) continue;
        const fault = cells.slice(columns.length).every(isBlank)
          ? undefined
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
