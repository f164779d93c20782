// The last of a batch's sorted rows. What it has in common with the first is the prefix of them all.
import type { LineFile } from "./line-file.js";
import { readRange } from "./lines.js";

/** A longer row is not worth holding for the whole batch. The engine then finds the prefix as rows arrive. */
const MOST_BYTES = 64 * 2 ** 10;

/** Its JSON, unless it is too long. */
export async function readLastRow(rows: LineFile): Promise<Buffer | undefined> {
  await rows.flush();
  const end = (await rows.file.stat()).size - "\n".length;
  const start = Math.max(0, end - MOST_BYTES);
  const tail = readRange(rows.file.fd, { start, end });
  const previousEnd = tail.lastIndexOf("\n");
  return previousEnd < 0 && start > 0 ? undefined : tail.subarray(previousEnd + 1);
}
