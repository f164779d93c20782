// The copy in S3 of a run's progress file, from which any machine can resume. S3 cannot append, so the copy is a row of
// numbered segments. Each is written only if its number is free, so of two runs on one output, one stops.
import { existsSync, fstatSync, statSync } from "node:fs";
import { type FileHandle, open, rename, rm } from "node:fs/promises";
import { draftOf } from "../../batch/line-file.js";
import { type ByteRange, digestOf, readBlocks } from "../../batch/lines.js";
import { errorCode } from "../../protocol/errors.js";
import type { S3Bucket } from "../../store/s3/bucket.js";
import { repeat } from "../../system/repeat.js";

const INTERVAL_MS = 10_000;
/** After this many, the whole file is written as one segment, so that resuming takes few requests. */
const MAX_SEGMENTS = 256;
const DIGITS = 10;
/** Only a header starts so. A segment that starts with a header replaces all before it. */
const HEADER_START = '{"format":';

async function startsWith(path: string, other: FileHandle): Promise<boolean> {
  if (!existsSync(path)) return false;
  await using file = await open(path, "r");
  const range = { start: 0, end: (await other.stat()).size };
  return (await digestOf(readBlocks(file, range))) === (await digestOf(readBlocks(other, range)));
}

export class ProgressCopy implements AsyncDisposable {
  readonly name: string;
  #segments: number[] = [];
  /** The progress file that the segments are the start of. A rewrite puts another file at its path. */
  #file?: FileHandle;
  #copiedBytes = 0;
  /** A segment whose write failed, and so may or may not be there. It is sent again unchanged. */
  #inDoubt?: ByteRange;
  #saving: Promise<unknown> = Promise.resolve();
  readonly #stopped = new AbortController();

  /** `folder` is the start of the segments' keys, and `path` is the progress file on this machine. */
  constructor(
    private readonly bucket: S3Bucket,
    private readonly folder: string,
    private readonly path: string,
  ) {
    this.name = `s3://${bucket.name}/${folder}`;
  }

  /** Aborts when another run has written the next segment. */
  get overtaken(): AbortSignal {
    return this.#stopped.signal;
  }

  /** Whether the file on this machine has anything that S3 lacks. */
  get isBehind(): boolean {
    const now = statSync(this.path, { throwIfNoEntry: false });
    return now !== undefined && (this.#isReplaced() || now.size > this.#copiedBytes);
  }

  /** Fetches the copy. A file that a killed run left on this machine is kept if it only adds to the copy. */
  async restore(signal: AbortSignal): Promise<void> {
    for await (const { key } of this.bucket.list(this.folder)) {
      const number = Number(key.slice(this.folder.length));
      if (key === this.#keyOf(number)) this.#segments.push(number);
    }
    if (this.#segments.length === 0) return rm(this.path, { force: true });
    await using draft = await open(draftOf(this.path), "a+");
    await draft.truncate();
    for (const number of this.#segments) {
      signal.throwIfAborted();
      const segment = await this.bucket.read(this.#keyOf(number));
      if (!segment) throw this.#otherRun();
      await this.#append(draft, segment);
    }
    this.#copiedBytes = (await draft.stat()).size;
    if (!(await startsWith(this.path, draft))) await rename(draftOf(this.path), this.path);
    this.#file = await open(this.path, "r");
  }

  /** When this returns, S3 has all that the file had at the call. */
  save(): Promise<void> {
    const saved = this.#saving.then(() => this.#save());
    this.#saving = saved.catch(() => {});
    return saved;
  }

  /** Saves now, and then every few seconds. If S3 is away meanwhile, the rows go on into the file on this machine. */
  async start(say: (line: string) => void): Promise<void> {
    await this.save();
    let isFailing = false;
    void repeat(INTERVAL_MS, this.#stopped.signal, async () => {
      const error: Error | undefined = await this.save().catch((error) => error);
      if (error && !isFailing && !this.overtaken.aborted)
        say(`${error.message} Until it can, rows are saved only on this machine.`);
      isFailing = Boolean(error);
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stopped.abort();
    await this.#saving;
    await this.#file?.close();
  }

  async #save(): Promise<void> {
    this.#stopped.signal.throwIfAborted();
    if (this.#inDoubt) await this.#write(this.#inDoubt);
    if (!this.isBehind) return;
    if (this.#isReplaced()) {
      await this.#file?.close();
      this.#file = await open(this.path, "r");
      this.#copiedBytes = 0;
    }
    // Rows are appended on this thread, so a size that is read synchronously is at the end of a line.
    const end = fstatSync((this.#file as FileHandle).fd).size;
    await this.#write({ start: this.#segments.length < MAX_SEGMENTS ? this.#copiedBytes : 0, end });
  }

  async #write(range: ByteRange): Promise<void> {
    const number = (this.#segments.at(-1) ?? 0) + 1;
    const key = this.#keyOf(number);
    const blocks = () => readBlocks(this.#file as FileHandle, range);
    this.#inDoubt = range;
    await this.bucket.write(key, blocks(), { ifAbsent: true }).catch(async (error) => {
      if (errorCode(error) !== "file_exists") throw error;
      const found = await this.bucket.read(key);
      if (found && (await digestOf(found)) === (await digestOf(blocks()))) return;
      this.#stopped.abort(this.#otherRun());
      throw this.overtaken.reason;
    });
    this.#inDoubt = undefined;
    this.#copiedBytes = range.end;
    const replaced = range.start === 0 ? this.#segments.splice(0) : [];
    this.#segments.push(number);
    for (const old of replaced) await this.bucket.remove(this.#keyOf(old));
  }

  async #append(draft: FileHandle, segment: AsyncIterable<Buffer>): Promise<void> {
    let head: Buffer | undefined = Buffer.alloc(0);
    for await (let block of segment) {
      if (head) {
        block = head = Buffer.concat([head, block]);
        if (head.length < HEADER_START.length) continue;
        if (head.toString("latin1", 0, HEADER_START.length) === HEADER_START) await draft.truncate();
        head = undefined;
      }
      await draft.writeFile(block);
    }
  }

  #isReplaced(): boolean {
    return !this.#file || fstatSync(this.#file.fd).ino !== statSync(this.path).ino;
  }

  #keyOf(number: number): string {
    return this.folder + String(number).padStart(DIGITS, "0");
  }

  #otherRun(): Error {
    return new Error(`Another plateau batch is writing ${this.name}.`);
  }
}
