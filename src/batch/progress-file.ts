// The record of a batch's finished rows: a header, then a line of JSON for each row as it ends.
// It is only ever appended to, so a kill or a full disk can damage only its last line.
import { appendFileSync, ftruncateSync } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { isRecord } from "../protocol/request-check.js";
import { inTurn } from "../system/loop-turns.js";
import { type ReplaceOptions, replaceFile } from "./line-file.js";
import { type ByteRange, jsonLine, readBlocks, readRange, splitLines } from "./lines.js";
import { Progress, type RowState } from "./progress.js";
import { indexResults, type ProgressLine, parseObject, progressLines } from "./progress-lines.js";
import type { RowResult } from "./row.js";

const FORMAT = "plateau-batch-progress";
const VERSION = 1;

/** What the results depend on. A resumed run must agree on all of it. */
export type Identity = Record<string, unknown>;

/** What a new file starts with. */
interface Contents extends Partial<Pick<ProgressFile, "note" | "outputs">> {
  results?: AsyncIterable<{ row: number; result: RowResult }>;
}

export class ProgressFile extends Progress {
  /** The last value given to `saveNote`. */
  note: unknown;
  /** Digests of the files that `plateau batch` may replace with its output. Releases 1 and 2 kept none. */
  outputs: string[] | undefined;
  #bytes = 0;

  private constructor(
    private readonly file: FileHandle,
    rows: number,
  ) {
    super(rows);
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
    for await (const { line } of progressLines(file, 2 ** 32))
      if (line && "row" in line) rows = Math.max(rows, line.row + 1);
    return rows;
  }

  /** Refuses a file of another kind or version. A blank one has nothing after its header. */
  static async readHeader(path: string): Promise<{ identity: Identity; isBlank: boolean }> {
    await using file = await open(path, "r");
    const lines = splitLines(readBlocks(file), 2 ** 20);
    const { value: first } = await lines.next();
    const { format, version, identity } = parseObject(first?.text ?? "");
    if (format !== FORMAT || !first.ended) throw new Error(`${path} is not a Plateau progress file.`);
    if (version === VERSION && isRecord(identity)) return { identity, isBlank: !(await lines.next()).value };
    throw new Error(`${path} has format version ${version}, and this release reads version ${VERSION}.`);
  }

  /** Reads back what was saved, and cuts off a torn last line. */
  static async open(path: string, rows: number): Promise<ProgressFile> {
    await ProgressFile.readHeader(path);
    const progress = new ProgressFile(await open(path, "a+"), rows);
    try {
      for await (const { line, end } of progressLines(progress.file, rows)) {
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

  /** When this returns, the row survives the process. After `sync`, it survives the machine. */
  save(row: number, result: RowResult): void {
    this.#append({ row, result });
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
    const resultOf = await this.reader();
    for (let row = 0; row < this.rows; row++) {
      const isWanted = state ? this.stateOf(row) === state : !this.isPending(row);
      // Reads are synchronous, and Ctrl-C is seen only when the event loop turns.
      if (isWanted) yield { row, result: await inTurn(() => resultOf(row)) };
    }
  }

  /** Returns a function that reads the result of any row that has one by now. */
  async reader(): Promise<(row: number) => RowResult> {
    const index = await indexResults(this.file, this.rows);
    return (row) => JSON.parse(readRange(this.file.fd, index.rangeOf(row) as ByteRange).toString());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.file.close();
  }

  #append(line: ProgressLine): void {
    const text = `${jsonLine(line)}\n`;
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

  #apply(line: ProgressLine): void {
    if ("note" in line) this.note = line.note;
    else if ("outputs" in line) this.outputs = line.outputs;
    else this.count(line.row, line.result);
  }
}
