// Tells files that are not text by their first bytes. A file's name is never trusted.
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
export function kindOf(file: FileHandle): FileKind | undefined {
  const head = readRange(file.fd, { start: 0, end: 8 }).toString("latin1");
  return (Object.keys(KINDS) as FileKind[]).find((kind) => head.startsWith(KINDS[kind][0]));
}

export const describeKind = (kind: FileKind) => KINDS[kind][1];
