// How large a compressed input may get. A few kilobytes of gzip, Parquet or xlsx can stand for terabytes.
import { formatBytes } from "../../protocol/units.js";
import { unreadable } from "./records.js";

const LEAST_DEFAULT_BYTES = 256 * 2 ** 20;
const DEFAULT_RATIO = 100;
/** What a cell counts for beside its text, so that empty ones are bounded too. */
export const CELL_BYTES = 4;

export class UnpackLimit {
  readonly bytes: number;

  /** `named` is the user's --max-unpacked-bytes. */
  constructor(fileBytes: number, named?: number) {
    this.bytes = named ?? Math.max(LEAST_DEFAULT_BYTES, DEFAULT_RATIO * fileBytes);
  }

  check(bytes: number): void {
    if (bytes <= this.bytes) return;
    const limit = formatBytes(this.bytes);
    throw unreadable(`It unpacks to more than ${limit}. If that is meant, raise --max-unpacked-bytes.`);
  }
}
