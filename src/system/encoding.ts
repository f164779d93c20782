// Finds which encoding a text file was saved in, with jschardet.
import { isUtf8 } from "node:buffer";
import { createRequire } from "node:module";

/**
 * jschardet's names for its candidates, and ours. Windows-1252 is the only code page, since with a second one
 * the library mistakes some short Western files for it.
 */
const CANDIDATES: Record<string, string> = {
  ascii: "utf-8",
  "utf-8": "utf-8",
  "utf-8-sig": "utf-8",
  "utf-16": "utf-16",
  "utf-16-le": "utf-16le",
  "utf-16-be": "utf-16be",
  "utf-32": "utf-32",
  cp1252: "windows-1252",
};

/** Bytes that the library takes for binary count as UTF-8, so the caller reports the ones that do not decode. */
export function detectEncoding(sample: Uint8Array): string {
  // Loaded on demand: its language models take about 60 MiB, which a process never gives back.
  const { chardet }: typeof import("jschardet") = createRequire(import.meta.url)("jschardet");
  const { encoding } = chardet.detect(sample, {
    includeEncodings: Object.keys(CANDIDATES),
    compatNames: false,
  });
  const name = CANDIDATES[encoding ?? ""] ?? "utf-8";
  // These two mean that there is a byte-order mark, whose first byte gives the order.
  return name === "utf-16" || name === "utf-32" ? name + (sample[0] === 0xff ? "le" : "be") : name;
}

/** The text of a configuration file, which Windows editors may save as UTF-16 or with a byte-order mark. */
export function decodeUnicode(bytes: Uint8Array): string {
  const encoding = isUtf8(bytes) ? "utf-8" : detectEncoding(bytes);
  if (encoding === "windows-1252") throw new Error("it is not UTF-8 or UTF-16");
  return new TextDecoder(encoding, { fatal: true }).decode(bytes);
}
