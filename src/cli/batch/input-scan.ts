// The command's first pass over its inputs. It names the bad lines, and leaves all that the run needs in temporary
// files, since an input may be edited while its rows run.
import { firstPass } from "../../batch/first-pass.js";
import { type InputEntry, openInput } from "../../batch/input/input.js";
import { openInputFile, type ReadingFlags, STANDARD_INPUT } from "../../batch/input/input-file.js";
import { JoinedColumns } from "../../batch/input/joined-columns.js";
import { type RowSettings, trialRequest } from "../../batch/input/requests.js";
import { TextFile } from "../../batch/input/text-file.js";
import type { Gold } from "../../batch/labels/gold.js";
import { LineFile } from "../../batch/line-file.js";
import { expandFolders } from "../../batch/parquet/dataset.js";
import { Plan } from "../../batch/plan.js";
import { setRepeatsAside } from "../../batch/repeats.js";
import { recordKeyOf, requestKeyOf } from "../../batch/request-key.js";
import { isRejected, type RowHead } from "../../batch/row.js";
import type { Column } from "../../batch/table/column.js";
import { RowCounts } from "../../batch/table/row-counts.js";
import { count } from "../../batch/table/wording.js";
import { acceptRequest } from "../../operations/accept.js";
import { PlateauError } from "../../protocol/errors.js";
import { stringifyJson } from "../../protocol/json.js";
import type { Limits } from "../../protocol/limits.js";
import { quote } from "../../protocol/request-check.js";
import type { Meter } from "./meter.js";

const MAX_NAMED = 20;

export interface Source extends ReadingFlags {
  /** Files and folders. */
  inputs: string[];
  /** How many rows to take, from the first. */
  limit?: number;
  settings: RowSettings;
  gold?: Gold;
  limits: Limits;
  meter: Meter;
  signal: AbortSignal;
}

/** What is kept of each row, for the output. */
type Keep = "cells" | "prompt" | "nothing";

const nameOf = (path: string) => (path === STANDARD_INPUT ? "standard input" : path);

/** Puts the file's name before a fault of the file as a whole. */
const naming = (name: string, error: unknown) =>
  error instanceof PlateauError ? new Error(`${name}: ${error.message}`) : error;

const promptOf = (entry: InputEntry) => entry.text ?? ("body" in entry ? stringifyJson(entry.body) : "");

export class InputScan {
  total = 0;
  badRows = 0;
  repeatedRows = 0;
  /** The rows that are neither rejected nor repeats. */
  rowsToCompute = 0;
  rowsWithEmptyField = 0;
  /** `encoding` is that of a text file. */
  readonly files: { name: string; firstRow: number; digest: string; encoding?: string }[] = [];
  /** Whether an input seems to come from Excel, which needs the mark on a CSV that it is to read as UTF-8. */
  wantsByteOrderMark = false;
  /** Counts the rows that were skipped, or hidden. */
  readonly counts = new RowCounts();
  readonly #joined = new JoinedColumns();

  private constructor(
    readonly source: Source,
    readonly plan: Plan,
    /** The rows that are not in the plan, as they get a copy of another's result. */
    readonly repeats: LineFile,
    /** A line of JSON for each row, in the input's order. */
    readonly kept: LineFile,
    /** With --gold, a GoldRow or null for each row, in the same order. */
    readonly goldRows: LineFile,
  ) {}

  static async of(source: Source, scratchFolder: string, keep: Keep): Promise<InputScan> {
    // A fault in the questions is one error, and not one for each row.
    const trial = trialRequest(source.settings);
    if (trial) acceptRequest(trial.url, trial.body, source.limits);
    const paths = await expandFolders(source.inputs);
    const scratch = () => LineFile.temporary(scratchFolder);
    // The questions, with their examples, can be many times the size of a row.
    const { questions } = source.settings;
    const plan = await Plan.temporary(scratchFolder);
    plan.sharedFields = questions && { questions };
    const scan = new InputScan(source, plan, await scratch(), await scratch(), await scratch());
    const ordered = firstPass(scan.#entries(paths, scratchFolder, keep), {
      limits: source.limits,
      signal: source.signal,
      scratchFolder,
      requestKeyOf: source.settings.prompt === undefined ? requestKeyOf : recordKeyOf,
      sharedFields: plan.sharedFields,
      severalFiles: paths.length > 1,
      onRow: (row) => isRejected(row) && scan.addBadRow(row, row.error.message),
    });
    try {
      scan.repeatedRows = await setRepeatsAside(ordered, plan, scan.repeats);
      scan.rowsToCompute = scan.total - scan.badRows - scan.repeatedRows;
      source.gold?.check(scan.columns.map(({ name }) => name));
      return scan;
    } catch (error) {
      await scan[Symbol.asyncDispose]();
      throw naming(source.inputs.map(nameOf).join(", "), error);
    }
  }

  get columns(): Column[] {
    return this.#joined.all;
  }

  /** Names the first few, and counts the rest. */
  addBadRow({ index, line }: RowHead, message: string): void {
    const file = this.files.findLast(({ firstRow }) => firstRow <= index);
    if (++this.badRows <= MAX_NAMED) this.source.meter.say(`${file?.name}:${line}: ${message}`);
  }

  sayHowManyMoreAreBad(): void {
    const more = this.badRows - MAX_NAMED;
    if (more > 0) this.source.meter.say(`... and ${count(more)} more bad lines.`);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.plan, this.repeats, this.kept, this.goldRows].map(({ file }) => file.close()));
  }

  async *#entries(paths: string[], scratchFolder: string, keep: Keep): AsyncGenerator<InputEntry> {
    for (const path of paths) {
      try {
        yield* this.#entriesOf(path, scratchFolder, keep);
      } catch (error) {
        throw naming(nameOf(path), error);
      }
    }
  }

  /** A file past the limit on rows is opened too, so that a trial has the columns and the identity of a whole run. */
  async *#entriesOf(path: string, scratchFolder: string, keep: Keep): AsyncGenerator<InputEntry> {
    const { source } = this;
    const name = nameOf(path);
    const say = (notice: string) => source.meter.say(`${name}: ${notice}`);
    await using file = await openInputFile(path, { ...source, scratchFolder });
    const text = file instanceof TextFile ? file : undefined;
    this.files.push({ name, firstRow: this.total, digest: file.digest, encoding: text?.encoding });
    const input = await openInput(file, source.settings, source.limits, this.total);
    for (const notice of input.notices) say(notice);
    this.wantsByteOrderMark ||= text ? text.hasByteOrderMark || text.encoding !== "utf-8" : !input.parquet;
    const place = this.#joined.add(input);
    const goldOf = source.gold?.readerFor(input.columns);

    let firstEmpty: string | undefined;
    const emptyBefore = this.rowsWithEmptyField;
    for await (const entry of this.total === source.limit ? [] : input.entries) {
      if (keep !== "nothing")
        await this.kept.append(JSON.stringify(keep === "cells" ? place(entry.cells) : promptOf(entry)));
      if (goldOf) await this.goldRows.append(JSON.stringify(goldOf(entry)));
      if (entry.emptyField !== undefined) {
        this.rowsWithEmptyField++;
        firstEmpty ??= `On ${input.unit.toLowerCase()} ${entry.line}, ${quote(entry.emptyField)} is empty`;
      }
      yield entry;
      if (++this.total === source.limit) break;
    }
    this.counts.add(input.counts);
    const empty = this.rowsWithEmptyField - emptyBefore;
    if (firstEmpty) say(`${firstEmpty}. Rows with an empty field (${empty} in all) run like any other.`);
  }
}
