// Reads a small file that a flag names, such as a schema.
import { readFile, stat } from "node:fs/promises";
import { formatBytes } from "../../protocol/units.js";
import { decodeUnicode } from "../../system/encoding.js";
import { CODE_FENCE } from "./json-lines.js";

/** The fences of a pasted code block become empty lines, so that a parser's line numbers hold. */
export async function readSettingsFile(path: string, maxBytes: number): Promise<string> {
  const found = await stat(path).catch(() => Promise.reject(new Error("There is no such file.")));
  if (!found.isFile()) throw new Error("It is not a regular file.");
  if (found.size > maxBytes) throw new Error(`It is over ${formatBytes(maxBytes)} (--max-request-bytes).`);
  const lines = decodeUnicode(await readFile(path)).split(/\r\n?|\n/);
  return lines.map((line) => (CODE_FENCE.test(line.trimEnd()) ? "" : line)).join("\n");
}
