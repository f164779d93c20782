// Opens one document: a text, a picture or a PDF. Whatever is wrong with it is a PlateauError, for its row.
import { existsSync, lstatSync, statSync } from "node:fs";
import type { FileHandle } from "node:fs/promises";
import { extname } from "node:path";
import { type Format, unreadFormat } from "../../image/formats.js";
import { errorCode, PlateauError } from "../../protocol/errors.js";
import { formatBytes } from "../../protocol/units.js";
import { encodingOfMark } from "../../system/encoding.js";
import { describeKind, kindOf } from "../input/file-kind.js";
import { type OpenOptions, openSeekable } from "../input/input-file.js";
import { isLocal } from "../input/paths.js";
import { headOf, isNamedAsOfficeFile, isNamedAsPicture, pictureFormatOf } from "../input/picture-kind.js";
import { TextFile } from "../input/text-file.js";
import { digestOf, readBlocks } from "../lines.js";
import { unreadable } from "../table/records.js";

/** These are read whole. A PDF is read in ranges. */
const MOST_BYTES = { text: 64 * 2 ** 20, picture: 128 * 2 ** 20 };

export interface PagedFile extends AsyncDisposable {
  path: string;
  format: Format;
  /** The SHA-256 of its bytes. */
  digest: string;
  handle: FileHandle;
  bytes: number;
}

/** A folder may hold things that are no files. Opening a named pipe there would wait for ever. */
function checkEntry(path: string): void {
  if (existsSync(path)) {
    if (statSync(path).isDirectory()) throw unreadable("The folder cannot be read. Check its permissions.");
    if (!statSync(path).isFile()) throw unreadable("It is not a regular file.");
  } else if (lstatSync(path, { throwIfNoEntry: false })) throw unreadable("It is a link to nothing.");
  else if (path.includes("\ufffd")) throw unreadable("The file's name is not UTF-8. Rename it.");
}

function checkSize(kind: keyof typeof MOST_BYTES, bytes: number): void {
  if (bytes <= MOST_BYTES[kind]) return;
  const sizes = `${formatBytes(bytes)}, over the limit of ${formatBytes(MOST_BYTES[kind])} for a ${kind}`;
  throw new PlateauError(413, "file_too_large", `The file is ${sizes}. Split it.`);
}

function checkIsText(handle: FileHandle, path: string, encoding = ""): void {
  const head = headOf(handle);
  if (isNamedAsPicture(path)) throw unreadFormat(head);
  const refusal = (found: string) =>
    unreadable(`The file ${found}. Save it as a PDF, a picture or UTF-8 text.`);
  if (isNamedAsOfficeFile(path)) throw refusal(`is a ${extname(path)} file, which Plateau does not read`);
  const kind = kindOf(handle);
  if (kind) throw refusal(`is ${describeKind(kind)}`);
  const hasWideCharacters = encodingOfMark(head) !== undefined || /16|32/.test(encoding);
  if (head.includes(0) && !hasWideCharacters)
    throw refusal("has NUL bytes, so it is not text, and is in no format that Plateau reads");
}

async function identify(handle: FileHandle, path: string, { encoding, signal }: OpenOptions) {
  const format = pictureFormatOf(headOf(handle), path);
  const bytes = (await handle.stat()).size;
  if (!format) {
    checkIsText(handle, path, encoding);
    checkSize("text", bytes);
    return TextFile.of(handle, encoding);
  }
  if (format !== "pdf") checkSize("picture", bytes);
  const digest = Buffer.from(await digestOf(readBlocks(handle), signal), "hex").toString("base64url");
  return { path, format, digest, handle, bytes, [Symbol.asyncDispose]: () => handle.close() };
}

/** A file that may not be read fails its row. A full disk, and any other fault of the machine, stops the run. */
export function asRowFault(error: unknown): PlateauError {
  if (error instanceof PlateauError && error.status < 500) return error;
  const code = errorCode(error);
  if (code === "EACCES" || code === "EPERM")
    return unreadable("The file cannot be read. Check its permissions.");
  throw error;
}

/** `isNamed` says that the command line has this very path, which may then be a pipe. */
export async function openDocument(
  path: string,
  isNamed: boolean,
  options: OpenOptions,
): Promise<TextFile | PagedFile> {
  const isPipe = isNamed && existsSync(path) && statSync(path).isFIFO();
  if (isLocal(path) && !isPipe) checkEntry(path);
  const handle = await openSeekable(path, options);
  try {
    return await identify(handle, path, options);
  } catch (error) {
    await handle.close();
    throw error;
  }
}
