// Opens one of the command's inputs. A pipe, a file in S3 or a gzip file is first copied to a scratch file, as readers
// go over an input more than once.
import { createReadStream } from "node:fs";
import { type FileHandle, open, stat } from "node:fs/promises";
import { addAbortSignal, pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { isS3 } from "../../store/s3/address.js";
import { LineFile } from "../line-file.js";
import { digestOf, readBlocks } from "../lines.js";
import { damaged, type Records, unreadable } from "../table/records.js";
import { UnpackLimit } from "../table/unpack-limit.js";
import { StringStore } from "../xlsx/string-store.js";
import { kindOf } from "./file-kind.js";
import { readS3 } from "./s3-files.js";
import { TextFile } from "./text-file.js";

export const STANDARD_INPUT = "-";

/** The user's flags of the same names. */
export interface ReadingFlags {
  encoding?: string;
  sheet?: string;
  maxUnpackedBytes?: number;
}

export type OpenOptions = ReadingFlags & { scratchFolder: string; signal: AbortSignal };

/** Parquet or a workbook. */
export interface BinaryFile extends AsyncDisposable {
  /** The SHA-256 of its bytes. */
  digest: string;
  records(fields: string[]): Promise<Records>;
}

export type InputFile = TextFile | BinaryFile;

async function copyToScratch(
  stream: Readable,
  options: OpenOptions,
  limit?: UnpackLimit,
): Promise<FileHandle> {
  const { file } = await LineFile.temporary(options.scratchFolder);
  try {
    let bytes = 0;
    for await (const block of addAbortSignal(options.signal, stream)) {
      bytes += block.length;
      limit?.check(bytes);
      await file.writeFile(block);
    }
    return file;
  } catch (error) {
    await file.close();
    options.signal.throwIfAborted();
    throw error;
  }
}

export async function openSeekable(path: string, options: OpenOptions): Promise<FileHandle> {
  if (path === STANDARD_INPUT) return copyToScratch(process.stdin, options);
  if (isS3(path)) return copyToScratch(await readS3(path), options);
  const found = await stat(path).catch(() => Promise.reject(unreadable("There is no such file.")));
  if (found.isFIFO()) return copyToScratch(createReadStream(path), options);
  if (!found.isFile()) throw unreadable("It is not a regular file. Name the files themselves.");
  return open(path, "r");
}

async function gunzip(file: FileHandle, options: OpenOptions, limit: UnpackLimit): Promise<FileHandle> {
  await using _packed = file;
  const unpacked = pipeline(
    file.createReadStream({ start: 0 }),
    createGunzip({ chunkSize: 2 ** 18 }),
    () => {},
  );
  return await copyToScratch(unpacked, options, limit).catch((error) =>
    Promise.reject(options.signal.aborted ? error : damaged("gzip file", error)),
  );
}

/** A library can find damage when it opens a file, or at any record. */
async function reportingDamage(what: string, opening: Promise<Records>): Promise<Records> {
  const records = await opening.catch((error) => Promise.reject(damaged(what, error)));
  async function* read() {
    try {
      yield* records.read();
    } catch (error) {
      throw damaged(what, error);
    }
  }
  return { ...records, read };
}

async function binaryFile(
  file: FileHandle,
  path: string,
  options: OpenOptions,
  limit: UnpackLimit,
): Promise<BinaryFile> {
  let strings: StringStore | undefined;
  return {
    digest: await digestOf(readBlocks(file), options.signal),
    // Each format's libraries are loaded only for a file of that format.
    async records(fields) {
      if (kindOf(file) === "parquet") {
        const { openParquet } = await import("../parquet/read.js");
        return reportingDamage("Parquet file", openParquet(file, limit, path));
      }
      strings = await StringStore.temporary(options.scratchFolder);
      const { openXlsx } = await import("../xlsx/read.js");
      return reportingDamage("workbook", openXlsx(file, { fields, sheet: options.sheet, limit, strings }));
    },
    async [Symbol.asyncDispose]() {
      await Promise.all([file.close(), strings?.[Symbol.asyncDispose]()]);
    },
  };
}

export async function openInputFile(path: string, options: OpenOptions): Promise<InputFile> {
  let file = await openSeekable(path, options);
  try {
    const limit = new UnpackLimit((await file.stat()).size, options.maxUnpackedBytes);
    if (kindOf(file) === "gzip") file = await gunzip(file, options, limit);
    const kind = kindOf(file);
    const isBinary = kind === "parquet" || kind === "zip";
    return await (isBinary ? binaryFile(file, path, options, limit) : TextFile.of(file, options.encoding));
  } catch (error) {
    await file.close();
    throw error;
  }
}
