// Reads JSON bodies, query strings and paths, with errors that name the field at fault.
import { isUtf8 } from "node:buffer";
import type { TObject } from "typebox";
import { badRequest, messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { checkShape, jsonTooDeep } from "../protocol/request-check.js";
import type { Api } from "./context.js";

const [QUOTE, BACKSLASH, COLON, OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\:[]{}');

/** Far more than a real request has, and far less than fits in its bytes. */
const MOST_PARTS = 250_000;

/**
 * A few megabytes of brackets would take a hundred megabytes to parse, so the bytes are measured first. `parts` counts
 * objects, lists and keys.
 */
export function measureJson(json: Uint8Array): { depth: number; parts: number } {
  let level = 0;
  let depth = 0;
  let parts = 0;
  let inString = false;
  for (let index = 0; index < json.length; index++) {
    const byte = json[index];
    if (byte === QUOTE) inString = !inString;
    else if (inString) index += byte === BACKSLASH ? 1 : 0;
    else if (byte === COLON) parts++;
    else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT) level--;
    else if (byte === OPEN_LIST || byte === OPEN_OBJECT) {
      parts++;
      depth = Math.max(depth, ++level);
    }
  }
  return { depth, parts };
}

function parseJson(bytes: Buffer, { maxJsonDepth }: Limits): unknown {
  if (bytes.length === 0) return undefined;
  if (!isUtf8(bytes))
    throw badRequest("invalid_json", "The body is not UTF-8. Save it as UTF-8 and send it again.");
  const { depth, parts } = measureJson(bytes);
  // A job wraps its request in one more level. The exact check comes with the request's others.
  if (depth > maxJsonDepth + 1) throw jsonTooDeep(maxJsonDepth);
  if (parts > MOST_PARTS) {
    const message = `The request has ${parts} objects, lists and keys, over the limit of ${MOST_PARTS}.`;
    throw badRequest("json_too_complex", message);
  }
  const text = bytes.toString();
  try {
    return JSON.parse(text.startsWith("\ufeff") ? text.slice(1) : text);
  } catch (error) {
    throw badRequest("invalid_json", `The body is not JSON: ${messageOf(error)}`);
  }
}

/** A URL holds only text, so numbers are read out of it, and defaults are filled in. */
function fromUrl(schema: TObject, given: Record<string, unknown> | null): unknown {
  const values = { ...given };
  for (const [name, property] of Object.entries(schema.properties)) {
    const { type, default: fallback } = property as { type?: string; default?: unknown };
    const value = values[name] ?? fallback;
    const numeric = (type === "number" || type === "integer") && /^-?\d+(\.\d+)?$/.test(String(value));
    if (value !== undefined) values[name] = numeric ? Number(value) : value;
  }
  return checkShape(schema, values);
}

export function addInputRules(app: Api, limits: Limits): void {
  // Plain text is refused too: any web page can make a browser post that to a loopback address.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser(
    "application/json",
    { parseAs: "buffer" },
    async (_request: unknown, bytes: Buffer) => parseJson(bytes, limits),
  );
  // Body and response schemas only describe. Each route checks its own body, as the producer and the worker do.
  app.setValidatorCompiler(({ schema, httpPart }) => (value) => {
    if (httpPart === "body" || httpPart === "headers") return true;
    try {
      return { value: fromUrl(schema as TObject, value) };
    } catch (error) {
      return { error: error as Error };
    }
  });
  app.setSerializerCompiler(() => (value) => JSON.stringify(value));
}
