// The command's output, in the format that its name asks for. It is made from the saved results and the input's cells.
import { extname } from "node:path";
import { isTooLong, wasCut, wasTruncated } from "../../batch/answers.js";
import { evaluate } from "../../batch/labels/evaluation.js";
import { LabelColumns, MOST_COLUMNS_PER_QUESTION } from "../../batch/labels/label-columns.js";
import type { LabelSet } from "../../batch/labels/label-set.js";
import { jsonLine } from "../../batch/lines.js";
import { AnswerColumns, type AnswerFlags, LEAST_ANSWER_COLUMNS } from "../../batch/output/answer-columns.js";
import { addChatChoice, keepLikeliest } from "../../batch/output/fields.js";
import { checkFitsParquet } from "../../batch/parquet/limits.js";
import type { ProgressFile } from "../../batch/progress-file.js";
import { type RowResult, replyOf } from "../../batch/row.js";
import { type Cell, textOf } from "../../batch/table/cell.js";
import type { Column, Table } from "../../batch/table/column.js";
import { MAX_COLUMNS } from "../../batch/table/records.js";
import { count } from "../../batch/table/wording.js";
import { MAX_CELL_CHARACTERS, MAX_SHEET_ROWS } from "../../batch/xlsx/limits.js";
import { quote } from "../../protocol/request-check.js";
import type { InputScan } from "./input-scan.js";
import { csvLines, recordLines } from "./table-output.js";

/** `results` is JSONL in OpenAI's shape, and `records` is JSONL with a table's columns. */
type Format = "results" | "records" | "csv" | "tsv" | "parquet" | "xlsx";

const NAMED_FORMATS = ["csv", "tsv", "parquet", "xlsx"] as const;
/** JSONL under such a name would look like a damaged file. */
const NOT_WRITTEN = ["xls", "xlsm", "ods", "gz", "zip", "zst", "feather", "arrow"];

export interface OutputFlags extends AnswerFlags {
  /** For a run whose columns are the answers to questions. */
  labels?: { sets: LabelSet[]; targetAccuracy: number | undefined };
}

export interface Layout extends OutputFlags {
  format: Format;
}

export function layoutOf(path: string, flags: OutputFlags): Layout {
  const extension = extname(path).slice(1).toLowerCase();
  if (NOT_WRITTEN.includes(extension))
    throw new Error(
      `Plateau writes no .${extension} files. Name the output .xlsx, .parquet, .csv, .tsv or .jsonl.`,
    );
  const named = NAMED_FORMATS.find((format) => format === extension);
  const columns = flags.columns || flags.confidence || flags.embed || named === "parquet" || named === "xlsx";
  return { ...flags, columns, format: named ?? (columns ? "records" : "results") };
}

/** Refuses, before any model work, an input that the output could not hold. */
export function checkFits({ format, labels }: Layout, { total, columns }: InputScan): void {
  const answerColumns = labels ? MOST_COLUMNS_PER_QUESTION * labels.sets.length + 1 : LEAST_ANSWER_COLUMNS;
  if (format !== "results" && columns.length + answerColumns > MAX_COLUMNS)
    throw new Error(
      `A table holds only ${count(MAX_COLUMNS)} columns, with the answer's. Remove some of the input's.`,
    );
  if (format === "parquet") checkFitsParquet(columns);
  if (format !== "xlsx") return;
  const fix = "Name the output .parquet or .csv.";
  if (total >= MAX_SHEET_ROWS)
    throw new Error(`A sheet holds only ${count(MAX_SHEET_ROWS - 1)} rows. ${fix}`);
  const long = columns.find(({ longestText }) => longestText > MAX_CELL_CHARACTERS);
  if (!long) return;
  const limit = `a workbook's cell holds ${count(MAX_CELL_CHARACTERS)}`;
  throw new Error(
    `${quote(long.name)} has a text of ${count(long.longestText)} characters, and ${limit}. ${fix}`,
  );
}

async function* resultsOf(progress: ProgressFile, signal: AbortSignal): AsyncGenerator<RowResult> {
  for await (const { result } of progress.entries()) {
    signal.throwIfAborted();
    yield result;
  }
}

/** The gold is scored first, since the confidences and the marks for review depend on it. */
async function answerColumnsOf(
  layout: Layout,
  { columns, source, goldRows }: InputScan,
  progress: ProgressFile,
) {
  if (!layout.labels) return new AnswerColumns(columns, layout);
  const { sets, targetAccuracy } = layout.labels;
  const results = resultsOf(progress, source.signal);
  const evaluations = source.gold && (await evaluate(source.gold, goldRows.lines(), results, targetAccuracy));
  return new LabelColumns(columns, sets, evaluations);
}

/** The finished rows, read once to learn the answer's columns and to count. */
export class Output {
  /** Rows with an answer that the limit on tokens ended. */
  cut = 0;
  /** Rows that failed as too long for the model, and rows whose fields were cut to fit it. */
  tooLong = 0;
  truncated = 0;
  copied = 0;
  /** Rows with an answer that is too long for a workbook's cell. */
  shortened = 0;
  /** The name of the one that answered the first row. */
  model: string | undefined;

  private constructor(
    private readonly layout: Layout,
    private readonly scan: InputScan,
    private readonly progress: ProgressFile,
    readonly answers: AnswerColumns | LabelColumns,
  ) {}

  static async of(layout: Layout, scan: InputScan, progress: ProgressFile): Promise<Output> {
    const output = new Output(layout, scan, progress, await answerColumnsOf(layout, scan, progress));
    for await (const result of output.results()) {
      output.answers.observe(result);
      output.model ??= replyOf(result)?.model;
      output.cut += Number(wasCut(result));
      output.tooLong += Number(isTooLong(result));
      output.truncated += Number(wasTruncated(result));
      output.copied += Number(result.copied === true);
    }
    return output;
  }

  /** The input's columns that a reader may expect as numbers or dates, in a format that has those types. */
  get keptAsText(): Column[] {
    const isTyped = this.layout.format === "parquet" || this.layout.format === "xlsx";
    return isTyped ? this.scan.columns.filter(({ otherSpelling }) => otherSpelling) : [];
  }

  async *results(): AsyncGenerator<RowResult> {
    for await (const result of resultsOf(this.progress, this.scan.source.signal)) {
      if (this.layout.choices) keepLikeliest(result);
      yield result;
    }
  }

  /** The file's lines or blocks. Each format's libraries are loaded only for an output of that format. */
  async content(): Promise<AsyncIterable<string | Buffer>> {
    const { scan } = this;
    const table: Table = { columns: [...scan.columns, ...this.answers.all], rows: this.#rows() };
    switch (this.layout.format) {
      case "results":
        return this.#resultLines();
      case "records":
        return recordLines(table);
      case "parquet":
        return (await import("../../batch/parquet/write.js")).parquetBlocks(table);
      case "xlsx":
        return (await import("../../batch/xlsx/write.js")).xlsxBlocks(table);
      default:
        return csvLines(table, this.layout.format === "csv" ? "," : "\t", scan.wantsByteOrderMark);
    }
  }

  async *#resultLines(): AsyncGenerator<string> {
    for await (const result of this.results()) {
      if (this.layout.choices) addChatChoice(result);
      yield jsonLine({ ...result, stamp: undefined, copied: undefined });
    }
  }

  async *#rows(): AsyncGenerator<Cell[]> {
    const kept = this.scan.kept.lines();
    for await (const result of this.results()) {
      // An earlier output is checked before an update, when there may be more results than rows.
      const own: Cell[] = JSON.parse((await kept.next()).value ?? "[]");
      const answer = this.answers.cellsOf(result);
      if (this.layout.format === "xlsx" && answer.some((cell) => textOf(cell).length > MAX_CELL_CHARACTERS))
        this.shortened++;
      yield [...this.scan.columns.map((_, at) => own[at] ?? null), ...answer];
    }
  }
}
