// Reads OpenAI's batch format: `{custom_id, method, url, body}` on each line.
import { badRequest, type PlateauError } from "../../protocol/errors.js";
import { MOST_PARTS, measureJson, tooManyParts } from "../../protocol/json-body.js";
import { isRecord, quote } from "../../protocol/request-check.js";
import type { Entry } from "../row.js";
import { unreadable } from "../table/records.js";
import { readJsonLines } from "./json-lines.js";
import type { TextFile } from "./text-file.js";

function faultOf({ custom_id, method = "POST", body }: Record<string, unknown>): PlateauError | undefined {
  if (custom_id === undefined) return badRequest("missing_field", "custom_id is required.", "custom_id");
  if (typeof custom_id !== "string") {
    return badRequest(
      "invalid_value",
      `custom_id must be a string, but is ${quote(custom_id)}.`,
      "custom_id",
    );
  }
  if (typeof method !== "string" || method.toUpperCase() !== "POST") {
    return badRequest("invalid_value", `method must be "POST", but is ${quote(method)}.`, "method");
  }
  if (isRecord(body)) return undefined;
  return badRequest("invalid_value", `body must be an object, but is ${quote(body)}.`, "body");
}

/** Each part takes a character at least, so a short line need not be measured. */
function checkParts(text: string): PlateauError | undefined {
  return text.length > MOST_PARTS ? tooManyParts(measureJson(Buffer.from(text)).parts) : undefined;
}

export async function* readRequestLines(
  file: TextFile,
  maxRowBytes: number,
  read = readJsonLines,
): AsyncGenerator<Entry> {
  let records = 0;
  let requests = 0;
  for await (const found of read(file, maxRowBytes, checkParts)) {
    const { line } = found;
    if ("fault" in found) {
      yield { line, custom_id: null, fault: found.fault };
      continue;
    }
    const { custom_id: id, url, body } = found.value;
    if (url === undefined && body === undefined) records++;
    else requests++;
    const custom_id = typeof id === "string" ? id : null;
    const fault = faultOf(found.value);
    yield fault ? { line, custom_id, fault } : { line, custom_id, url, body };
  }
  if (records > 0 && requests === 0) {
    throw unreadable("No line has a url or a body. For plain records, give plateau batch a --prompt.");
  }
}
