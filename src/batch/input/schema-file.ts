// Reads the file of --schema: a JSON schema, bare or in the wrapping that OpenAI's API gives it.
import { acceptRequest } from "../../operations/accept.js";
import { messageOf } from "../../protocol/errors.js";
import { parseJson } from "../../protocol/json.js";
import type { Limits } from "../../protocol/limits.js";
import { COMPLETION_URL } from "../../protocol/request.js";
import { isRecord, quote } from "../../protocol/request-check.js";
import { readSettingsFile } from "./settings-file.js";

type SchemaFormat = { type: "json_schema"; json_schema: { name: string; schema: Record<string, unknown> } };

function formatOf(json: unknown): SchemaFormat {
  let schema = json;
  if (isRecord(schema) && schema.type === "json_schema") schema = schema.json_schema;
  if (isRecord(schema) && isRecord(schema.schema) && schema.type === undefined) schema = schema.schema;
  if (!isRecord(schema)) throw new Error(`It must be a JSON object, but is ${quote(schema)}.`);
  return { type: "json_schema", json_schema: { name: "answer", schema } };
}

export async function readSchemaFile(path: string, limits: Limits): Promise<SchemaFormat> {
  try {
    const response_format = formatOf(parseJson(await readSettingsFile(path, limits.maxRequestBytes)));
    acceptRequest(COMPLETION_URL, { prompt: "Hi", response_format }, limits);
    return response_format;
  } catch (error) {
    const lead = error instanceof SyntaxError ? "It is not JSON: " : "";
    throw new Error(`--schema ${path}: ${lead}${messageOf(error)}`);
  }
}
