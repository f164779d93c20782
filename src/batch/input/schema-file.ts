// Reads the file of --schema: a JSON schema, bare or in the wrapping that OpenAI's API gives it.
import { stat } from "node:fs/promises";
import { messageOf } from "../../protocol/errors.js";
import type { Limits } from "../../protocol/limits.js";
import { isRecord, quote } from "../../protocol/request-check.js";
import type { ResponseFormat } from "../../protocol/request-schema.js";
import { formatBytes } from "../../protocol/units.js";
import { TextFile } from "./text-file.js";

async function readJson(path: string, maxBytes: number): Promise<unknown> {
  await using file = await TextFile.open(path);
  if ((await stat(path)).size > maxBytes)
    throw new Error(`It is over ${formatBytes(maxBytes)} (--max-request-bytes).`);
  let text = "";
  for await (const block of file.blocks()) text += block;
  return JSON.parse(text);
}

export async function readSchemaFile(path: string, limits: Limits): Promise<ResponseFormat> {
  let schema = await readJson(path, limits.maxRequestBytes).catch((error) => {
    throw new Error(
      `--schema ${path}: ${error instanceof SyntaxError ? "It is not JSON: " : ""}${messageOf(error)}`,
    );
  });
  if (isRecord(schema) && schema.type === "json_schema") schema = schema.json_schema;
  if (isRecord(schema) && isRecord(schema.schema) && schema.type === undefined) schema = schema.schema;
  if (!isRecord(schema))
    throw new Error(`--schema ${path}: It must be a JSON object, but is ${quote(schema)}.`);
  return { type: "json_schema", json_schema: { name: "answer", schema } };
}
