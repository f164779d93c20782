// Reads a checkpoint's JSON and text files, with errors that name the file and the field.
import { existsSync, readFileSync, statSync } from "node:fs";
import type { Static, TSchema } from "typebox";
import { Value } from "typebox/value";
import { messageOf } from "../../protocol/errors.js";
import { decodeUnicode } from "../../system/encoding.js";

const MAX_FILE_BYTES = 2 ** 28;
export const LFS_POINTER = "version https://git-lfs";

export function readBytes(path: string): Buffer {
  if (!existsSync(path)) throw new Error(`${path} is missing.`);
  if (statSync(path).size > MAX_FILE_BYTES) throw new Error(`${path} is over 256 MiB, too large to read.`);
  const bytes = readFileSync(path);
  if (bytes.toString("latin1", 0, LFS_POINTER.length) !== LFS_POINTER) return bytes;
  throw new Error(`${path} is a Git LFS pointer. Run \`git lfs pull\`.`);
}

export function readText(path: string): string {
  const bytes = readBytes(path);
  try {
    return decodeUnicode(bytes);
  } catch (error) {
    throw new Error(`${path} cannot be read: ${messageOf(error)}.`);
  }
}

/** In these files a null field means the same as a missing one. */
function withoutNulls(value: unknown): unknown {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).filter(([, field]) => field !== null));
}

function parsed(path: string, text: string): unknown {
  try {
    // Python writes Infinity and NaN bare. As strings they pass in a field that nothing reads, and in no other.
    return JSON.parse(text.replace(/^(\s*(?:"\w+": )?)(-?Infinity|NaN)(?=,?$)/gm, '$1"$2"'));
  } catch (error) {
    throw new Error(`${path} is not valid JSON: ${messageOf(error).replace(/\s+/g, " ")}`);
  }
}

/** Unchecked, for a reader that must tell a null field from a missing one. */
export const readJsonWithNulls = (path: string) => parsed(path, readText(path));

export function parseJson<Schema extends TSchema>(
  path: string,
  text: string,
  schema: Schema,
): Static<Schema> {
  return checkJson(path, parsed(path, text), schema);
}

export function checkJson<Schema extends TSchema>(
  path: string,
  json: unknown,
  schema: Schema,
): Static<Schema> {
  const value = withoutNulls(json);
  if (Value.Check(schema, value)) return value;
  const [problem] = Value.Errors(schema, value);
  const field = problem?.instancePath.slice(1).replaceAll("/", ".");
  throw new Error(`${path}: ${field || "the file"} ${problem?.message}.`);
}

export function readJson<Schema extends TSchema>(path: string, schema: Schema): Static<Schema> {
  return parseJson(path, readText(path), schema);
}

export function readOptionalJson<Schema extends TSchema>(path: string, schema: Schema): Static<Schema> {
  return parseJson(path, existsSync(path) ? readText(path) : "{}", schema);
}
