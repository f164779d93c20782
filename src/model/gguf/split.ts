// Large GGUF models come in parts, named `NAME-00001-of-00003.gguf`. llama.cpp is given the first.
import { existsSync } from "node:fs";
import { type GgufHeader, readGguf } from "./reader.js";

const SUFFIX = /(?:-\d{5}-of-(\d{5}))?\.gguf$/i;

/** The path without its extension and part number. */
export function stemOf(path: string): string {
  return path.replace(SUFFIX, "");
}

/** Every part of the model that this file belongs to, in order. */
export function partsOf(path: string): [string, ...string[]] {
  const total = SUFFIX.exec(path)?.[1];
  if (total === undefined) return [path];
  const part = (number: number) => `${stemOf(path)}-${String(number).padStart(5, "0")}-of-${total}.gguf`;
  return [part(1), ...Array.from({ length: Number(total) - 1 }, (_, index) => part(index + 2))];
}

/** Checks every part, and gives the first one's metadata with the tensors of all. */
export function readAllParts(path: string): GgufHeader {
  const parts = partsOf(path);
  const missing = parts.find((part) => !existsSync(part));
  if (missing) throw new Error(`${missing} is missing. All ${parts.length} parts must be in one folder.`);

  const [first, ...rest] = parts;
  const header = readGguf(first);
  for (const part of rest) for (const [name, shape] of readGguf(part).shapes) header.shapes.set(name, shape);
  return header;
}
