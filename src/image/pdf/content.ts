// A PDF's bytes, in a form that can be posted to another thread.
import { readSync } from "node:fs";

/** In memory, or in a range of an open file. */
export type Content = Uint8Array | { descriptor: number; start: number; length: number };

/** Returns whether there were enough bytes to fill `target`. */
export function readInto(content: Content, target: Uint8Array, position: number): boolean {
  if (position + target.length > content.length) return false;
  if (!(content instanceof Uint8Array))
    return readSync(content.descriptor, target, 0, target.length, content.start + position) === target.length;
  target.set(content.subarray(position, position + target.length));
  return true;
}

/** The range is cut to the file. */
export function bytesOf(content: Content, start: number, end: number): Buffer {
  const bytes = Buffer.alloc(Math.min(end, content.length) - Math.max(start, 0));
  readInto(content, bytes, Math.max(start, 0));
  return bytes;
}
