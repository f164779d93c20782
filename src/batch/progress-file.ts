// The record of a batch's finished rows: a header, then a line of JSON for each row as it ends.
// It is only ever appended to, so a kill or a full disk can damage only its last line.
import { appendFileSync, ftruncateSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { tokenCountsOf } from "../operations/registry.js";
import { isRecord } from "../protocol/request-check.js";
import { type ReplaceOptions, replaceFile } from "./line-file.js";
import { type ByteRange, copyLines, jsonLine, readBlocks, splitLines } from "./lines.js";
import { Outline, outlinedLines } from "./outline.js";
import { causeOf, type RowResult, replyOf } from "./row.js";
import { RowIndex } from "./row-index.js";

const FORMAT = "plateau-batch-progress";
const VERSION = 1;

const STATES = ["pending", "completed", "failed"] as const;
export type RowState = (typeof STATES)[number];

/** What the results depend on. A resumed run must agree on all of it. */
export type Identity = Record<string, unknown>;

export interface Tally {
  completed: number;
  failed: number;
  promptTokens: number;
  cachedTokens: number;
  completionTokens: number;
}

/** A later line for a row replaces an earlier one, and so do later notes and outputs. A null result makes its row pending. */
type Line = { row: number; result: RowResult | null } | { note: unknown } | { outputs: string[] };

/** What a new file starts with. */
interface Contents extends Partial<Pick<ProgressFile, "note" | "outputs">> {
  results?: AsyncIterable<{ row: number; result: RowResult }>;
}

function parseObject(text: string): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(text);
    return isRecord(value) ? value : {};
  } catch {
    return {};
  }
}

/** Whole lines. One that a power cut filled with rubbish has no `line`, so its row runs again. */
async function* linesOf(file: FileHandle, rows: number): AsyncGenerator<ByteRange & { line?: Line }> {
  for await (const { text, start, end } of outlinedLines(file)) {
    const value = parseObject(text);
    const isRow = Number.isInteger(value.row) && Number(value.row) >= 0 && Number(value.row) < rows;
    const isResult = isRow && (value.result === null || isRecord(value.result));
    const isValid = isResult || "note" in value || Array.isArray(value.outputs);
    yield { line: isValid ? (value as Line) : undefined, start, end: end + 1 };
  }
}

async function indexResults(file: FileHandle, rows: number, wanted = (_row: number) => true) {
  const reader = new RowIndex(file.fd, rows);
  for await (const { line, start, end } of linesOf(file, rows)) {
    if (!line || !("row" in line) || !wanted(line.row)) continue;
    // The result's own bytes: after `{"row":0,"result":`, and before the last brace and the line feed.
    const resultStart = start + `{"row":${line.row},"result":`.length;
    reader.setRange(line.row, { start: resultStart, end: line.result ? end - 2 : resultStart });
  }
  return reader;
}

/** As `resultBlocks`, for a file that is open for writing elsewhere. */
export async function* savedResults(path: string, rows: number): AsyncGenerator<Buffer> {
  await using file = await open(path, "r");
  yield* copyLines((await indexResults(file, rows)).ranges());
}

export class ProgressFile {
  readonly tally: Tally = { completed: 0, failed: 0, promptTokens: 0, cachedTokens: 0, completionTokens: 0 };
  /** How many rows have failed with each error code, those forgotten since included. */
  readonly causes = new Map<string, number>();
  /** The last value given to `saveNote`. */
  note: unknown;
  /** Digests of the files that `plateau batch` may replace with its output. Releases 1 and 2 kept none. */
  outputs: string[] | undefined;
  readonly #states: Uint8Array;
  #bytes = 0;

  private constructor(
    private readonly file: FileHandle,
    readonly rows: number,
    private readonly fence?: () => void,
  ) {
    this.#states = new Uint8Array(rows);
  }

  /** Replaces any file at `path` in one step. */
  static async create(
    path: string,
    identity: Identity,
    { note, outputs, results, ...options }: Contents & ReplaceOptions = {},
  ): Promise<void> {
    async function* lines() {
      yield JSON.stringify({ format: FORMAT, version: VERSION, identity, outputs });
      if (note) yield jsonLine({ note });
      for await (const { row, result } of results ?? []) yield jsonLine({ row, result });
    }
    await replaceFile(path, lines(), options);
  }

  /** One more than the highest row that the file has a line for. */
  static async rowsIn(path: string): Promise<number> {
    await using file = await open(path, "r");
    let rows = 0;
    for await (const { line } of linesOf(file, 2 ** 32))
      if (line && "row" in line) rows = Math.max(rows, line.row + 1);
    return rows;
  }

  /** Refuses a file of another kind or version. */
  static async identityOf(path: string): Promise<Identity> {
    await using file = await open(path, "r");
    const first = await splitLines(readBlocks(file), 2 ** 20).next();
    const { format, version, identity } = parseObject(first.value?.text ?? "");
    if (format !== FORMAT || !first.value.ended) throw new Error(`${path} is not a Plateau progress file.`);
    if (version === VERSION && isRecord(identity)) return identity;
    throw new Error(`${path} has format version ${version}, and this release reads version ${VERSION}.`);
  }

  /** Whether the file has nothing after its header. */
  static async isBlank(path: string): Promise<boolean> {
    await using file = await open(path, "r");
    const lines = splitLines(readBlocks(file), 0);
    await lines.next();
    return (await lines.next()).done === true;
  }

  /** Reads back what was saved, and cuts off a torn last line. `fence` is called before each append, and may throw to stop it. */
  static async open(path: string, rows: number, fence?: () => void): Promise<ProgressFile> {
    await ProgressFile.identityOf(path);
    const progress = new ProgressFile(await open(path, "a+"), rows, fence);
    try {
      for await (const { line, end } of linesOf(progress.file, rows)) {
        if (line) progress.#apply(line);
        progress.#bytes = end;
      }
      await progress.file.truncate(progress.#bytes);
      return progress;
    } catch (error) {
      await progress.file.close();
      throw error;
    }
  }

  get pending(): number {
    return this.rows - this.tally.completed - this.tally.failed;
  }

  isPending(row: number): boolean {
    return this.#stateOf(row) === "pending";
  }

  /** When this returns, the row survives the process. After `sync`, it survives the machine. */
  save(row: number, result: RowResult): void {
    this.#append({ row, result });
  }

  /** As `save`, for a RowResult that is JSON already. */
  saveJson(row: number, json: Buffer): void {
    const result = JSON.parse(new Outline().add(json).text);
    this.#append(
      { row, result },
      Buffer.concat([Buffer.from(`{"row":${row},"result":`), json, Buffer.from("}\n")]),
    );
  }

  /** Makes the row pending again. */
  forget(row: number): void {
    this.#append({ row, result: null });
  }

  saveOutputs(outputs: string[]): void {
    this.#append({ outputs });
  }

  saveNote(note: unknown): void {
    this.#append({ note });
  }

  sync(): Promise<void> {
    return this.file.datasync();
  }

  /** Each saved result with its row, in the input's order: all, or those of rows in one state. */
  async *entries(state?: RowState): AsyncGenerator<{ row: number; result: RowResult }> {
    let row = -1;
    const isWanted = (at: number) => (state ? this.#stateOf(at) === state : !this.isPending(at));
    for await (const { text } of splitLines(this.resultBlocks(state))) {
      do row++;
      while (!isWanted(row));
      yield { row, result: JSON.parse(text) };
    }
  }

  /** For reading the results that are saved by now, in any order. */
  index(): Promise<RowIndex> {
    return indexResults(this.file, this.rows);
  }

  /** The saved results as JSONL, in blocks and in the input's order: all, or those of rows in one state. */
  async *resultBlocks(state?: RowState): AsyncGenerator<Buffer> {
    const isWanted = (row: number) => state === undefined || this.#stateOf(row) === state;
    yield* copyLines((await indexResults(this.file, this.rows, isWanted)).ranges());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.file.close();
  }

  #stateOf(row: number): RowState {
    return STATES[this.#states[row] ?? 0] ?? "pending";
  }

  #append(line: Line, text: string | Buffer = `${jsonLine(line)}\n`): void {
    this.fence?.();
    try {
      appendFileSync(this.file.fd, text);
    } catch (error) {
      // Part of the line may be there, and would spoil the next one.
      ftruncateSync(this.file.fd, this.#bytes);
      throw error;
    }
    this.#bytes += Buffer.byteLength(text);
    this.#apply(line);
  }

  #apply(line: Line): void {
    if ("note" in line) {
      this.note = line.note;
      return;
    }
    if ("outputs" in line) {
      this.outputs = line.outputs;
      return;
    }
    const { tally } = this;
    const reply = line.result && replyOf(line.result);
    const before = this.#stateOf(line.row);
    const after = reply ? "completed" : line.result ? "failed" : "pending";
    if (before !== "pending") tally[before]--;
    if (after !== "pending") tally[after]++;
    this.#states[line.row] = STATES.indexOf(after);
    const cause = line.result && causeOf(line.result);
    if (cause) this.causes.set(cause, (this.causes.get(cause) ?? 0) + 1);
    if (!reply || line.result?.copied || before === "completed") return;
    const { input, cached, output } = tokenCountsOf(reply);
    tally.promptTokens += input;
    tally.cachedTokens += cached;
    tally.completionTokens += output;
  }
}
