// Text is UTF-8, unless its byte-order mark says otherwise. Nothing is guessed.

/** As Latin-1. Progress files store these names. UTF-32 comes first, since its mark starts with that of UTF-16. */
const BYTE_ORDER_MARKS = {
  "utf-32le": "\xff\xfe\0\0",
  "utf-32be": "\0\0\xfe\xff",
  "utf-16le": "\xff\xfe",
  "utf-16be": "\xfe\xff",
  "utf-8": "\xef\xbb\xbf",
};

export function encodingOfMark(bytes: Uint8Array): string | undefined {
  const head = String.fromCharCode(...bytes.subarray(0, 4));
  return Object.entries(BYTE_ORDER_MARKS).find(([, mark]) => head.startsWith(mark))?.[0];
}

/** The text of a configuration file, which Windows editors may save as UTF-16 or with a byte-order mark. */
export function decodeUnicode(bytes: Uint8Array): string {
  try {
    return new TextDecoder(encodingOfMark(bytes) ?? "utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error("it is not UTF-8 or UTF-16");
  }
}
