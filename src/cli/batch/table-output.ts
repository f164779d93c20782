// The output as CSV or TSV: the input's columns, then each row's answer and error.
import { stringify } from "csv-stringify/sync";
import { fold } from "../../batch/input/template.js";
import { failureOf, type RowResult, replyOf } from "../../batch/row.js";

/** A spreadsheet skips leading blanks, and some read the full-width signs as the plain ones. */
const FORMULA = /^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])/;
const PLAIN_NUMBER = /^\s*[+-]?(\d+([.,]\d*)*|[.,]\d+)(e[+-]?\d+)?%?\s*$/i;

export interface TableLayout {
  columns: string[];
  delimiter: string;
  /** Without the mark, Excel reads UTF-8 as Windows-1252. With it, many programs misread the first column's name. */
  byteOrderMark: boolean;
}

export function delimiterFor(path: string): string | undefined {
  return /\.csv$/i.test(path) ? "," : /\.tsv$/i.test(path) ? "\t" : undefined;
}

export function asText(cell: string): string {
  return FORMULA.test(cell) && !PLAIN_NUMBER.test(cell) ? `'${cell}` : cell;
}

/** Text as it is; tool calls, or several choices, as JSON. */
function answerOf(result: RowResult): string {
  const reply = replyOf(result);
  const answers = (reply && "choices" in reply ? reply.choices : []).map((choice) =>
    "text" in choice ? choice.text : (choice.message.tool_calls ?? choice.message.content ?? ""),
  );
  const [first = ""] = answers;
  if (answers.length > 1) return JSON.stringify(answers);
  return typeof first === "string" ? first : JSON.stringify(first);
}

/** An earlier output can be the next input, and keeps its own answer. */
function unusedName(name: string, columns: string[]): string {
  const taken = new Set(columns.map(fold));
  let free = name;
  for (let number = 2; taken.has(fold(free)); number++) free = `${name}_${number}`;
  return free;
}

/** `cells` and `results` have one line of JSON for each row. */
export async function* tableLines(
  { columns, delimiter, byteOrderMark }: TableLayout,
  cells: AsyncIterator<string>,
  results: AsyncIterable<string>,
): AsyncGenerator<string> {
  // A spreadsheet that splits at semicolons or tabs must not find a formula after one.
  const options = { delimiter, eof: false, quoted_match: /[\r\n;\t,]/ };
  const lineOf = (row: string[]) => stringify([row.map(asText)], options);
  const header = lineOf([...columns, unusedName("answer", columns), unusedName("error", columns)]);
  yield byteOrderMark ? `\ufeff${header}` : header;
  for await (const text of results) {
    const result: RowResult = JSON.parse(text);
    const own: (string | null)[] = JSON.parse((await cells.next()).value);
    yield lineOf([...columns.map((_, at) => own[at] ?? ""), answerOf(result), failureOf(result) ?? ""]);
  }
}
