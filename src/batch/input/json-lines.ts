// Reads a file with one JSON object on each line.
import { badRequest, messageOf, PlateauError } from "../../protocol/errors.js";
import { parseJson } from "../../protocol/json.js";
import { isRecord, quote } from "../../protocol/request-check.js";
import { formatBytes } from "../../protocol/units.js";
import { LINE_FEED, splitLines } from "../lines.js";
import { END_OF_FILE_MARK } from "../table/header.js";
import { unreadable } from "../table/records.js";
import type { TextFile } from "./text-file.js";

const CARRIAGE_RETURN = 0x0d;

/** Text that was copied from a chat or a page often comes between two of these. */
export const CODE_FENCE = /^```\w*$/;

/** In the styles of JavaScript and of the shell. A line with a tab is more likely a TSV's header. */
const LEADING_COMMENTS = /^(\s*((\/\/|# )[^\t\r\n]*|\/\*.*?\*\/))+/s;

export type JsonLine = { line: number } & ({ value: Record<string, unknown> } | { fault: PlateauError });

/** Gives the fault of a line that is not to be parsed. */
export type LineCheck = (text: string) => PlateauError | undefined;

export function rowTooLarge(bytes: number, maxBytes: number, advice = ""): PlateauError {
  const sizes = `${formatBytes(bytes)}, over the limit of ${formatBytes(maxBytes)}`;
  return new PlateauError(413, "row_too_large", `The row is ${sizes} (--max-request-bytes).${advice}`);
}

/** Whether a file that starts so is one JSON array of objects, and not JSONL whose first line is a list. */
export function isJsonArray(head: string): boolean {
  return /^\s*(```\w*\s*)?\[\s*(\{|\]\s*$)/.test(head) && !/^\s*\[.*\]\s*[\r\n]\s*\{/.test(head);
}

const isJsonArrayBelowComments = (head: string) => isJsonArray(head.replace(LEADING_COMMENTS, ""));

/** Whether a file that starts so is meant to be JSON of some kind, and not a table. */
export function looksLikeJson(head: string): boolean {
  if (/^\s*(\{|\[\s*\{)/.test(head) || isJsonArrayBelowComments(head)) return true;
  // Objects under another first line are JSONL with a title, unless cells follow them, as in a database's TSV.
  return /^\s*\{\s*"[^"\n]*"\s*:/m.test(head) && !/^\{.*\}\t+\S/m.test(head);
}

/** Each line of such a file would fail, and none of those errors would name the cause. */
function refuseOtherForms(head: string): void {
  const fix = "Write one JSON object on each line";
  if (/^\s*\{\s*[\r\n]\s*"/.test(head)) {
    throw unreadable(`The file's JSON is spread over several lines. ${fix}, as "jq -c ." does.`);
  }
  if (isJsonArray(head)) {
    throw unreadable(`The file is one JSON array. ${fix}, as "jq -c '.[]'" does.`);
  }
  if (isJsonArrayBelowComments(head)) {
    throw unreadable("The file has a comment above its JSON array. JSON has no comments, so remove it.");
  }
  if (head.trim() && !/^\s*\{/m.test(head)) {
    throw unreadable(`The file is not JSONL. ${fix}. For CSV or TSV, give plateau batch a --prompt.`);
  }
}

export function parseRecord(text: string, line: number, unit: "Line" | "Row"): JsonLine {
  let problem: string;
  try {
    const value = parseJson(text);
    if (isRecord(value)) return { line, value };
    problem = `must be a JSON object, but is ${quote(value)}`;
  } catch (error) {
    problem = `is not valid JSON: ${messageOf(error)}`;
  }
  return { line, fault: badRequest("invalid_json_line", `${unit} ${line} ${problem}.`) };
}

export async function* readJsonLines(
  file: TextFile,
  maxBytes: number,
  check?: LineCheck,
): AsyncGenerator<JsonLine> {
  const head = await file.head();
  refuseOtherForms(head);
  const newline = !head.includes("\n") && /\}\s*\r\s*\{/.test(head) ? CARRIAGE_RETURN : LINE_FEED;
  let line = 0;
  for await (const found of splitLines(file.blocks(), maxBytes, newline)) {
    line++;
    // This also drops the byte-order marks that joined files have in the middle.
    const text = found.text.trim();
    const isBlank = text === END_OF_FILE_MARK || (text === "" && found.bytes <= maxBytes);
    if (isBlank || CODE_FENCE.test(text)) continue;
    const fault = found.bytes > maxBytes ? rowTooLarge(found.bytes, maxBytes) : check?.(text);
    yield fault ? { line, fault } : parseRecord(text, line, "Line");
  }
}
