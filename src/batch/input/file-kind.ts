// Tells files that are not text by their first bytes. A file's name is never trusted.
import { fstatSync } from "node:fs";
import type { FileHandle } from "node:fs/promises";
import { readRange } from "../lines.js";

/** How each starts, as Latin-1, and what to call it. */
const KINDS = {
  zip: ["PK\x03\x04", "a zip archive or an Excel workbook"],
  gzip: ["\x1f\x8b", "compressed with gzip"],
  parquet: ["PAR1\x15", "a Parquet file"],
  xls: ["\xd0\xcf\x11\xe0", "an Excel workbook in the old .xls format, or one with a password"],
  zstd: ["\x28\xb5\x2f\xfd", "compressed with Zstandard"],
  xz: ["\xfd7zXZ", "compressed with xz"],
  bzip2: ["BZh91AY", "compressed with bzip2"],
  arrow: ["ARROW1\0", "an Arrow or Feather file"],
} as const;

export type FileKind = keyof typeof KINDS;

/** Nothing for text. */
export function kindOf({ fd }: FileHandle): FileKind | undefined {
  const bytesAt = (start: number) => readRange(fd, { start, end: start + 8 }).toString("latin1");
  // The digit is bzip2's level.
  const head = bytesAt(0).replace(/^BZh[1-9]/, "BZh9");
  // Encrypted Parquet starts with four letters that a text could start with too. It also ends with them.
  const tail = bytesAt(Math.max(head.length, fstatSync(fd).size - 4));
  if (/^PAR[1E]$/.test(tail) && head.startsWith(tail)) return "parquet";
  return (Object.keys(KINDS) as FileKind[]).find((kind) => head.startsWith(KINDS[kind][0]));
}

export const describeKind = (kind: FileKind) => KINDS[kind][1];
