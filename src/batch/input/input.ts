// The command's input as rows: OpenAI's batch lines as they are, or records put through a prompt.
import { badRequest } from "../../protocol/errors.js";
import type { Limits } from "../../protocol/limits.js";
import { CHAT_URL, COMPLETION_URL } from "../../protocol/request.js";
import { isRecord, quote } from "../../protocol/request-check.js";
import type { Entry } from "../row.js";
import { looksLikeJson, rowTooLarge } from "./json-lines.js";
import { openJsonRecords } from "./json-records.js";
import { readRequestLines } from "./request-lines.js";
import { openTable } from "./table.js";
import { fieldsOf, fill, findColumn, type Records } from "./template.js";
import type { TextFile } from "./text-file.js";

/** What turns the input's lines into requests. */
export interface RowSettings {
  prompt?: string;
  system?: string;
  /** Send the prompt as plain text, with no chat template. */
  raw?: boolean;
  /** Fields of the request body, for every row that does not set them. */
  defaults: Record<string, unknown>;
}

export interface Input extends Omit<Records, "read"> {
  /** Each row with its own cells, which a CSV output repeats. */
  entries: AsyncIterable<Entry & { cells: (string | undefined)[] }>;
  /** For the user, once `entries` has been read: the rows that left a field of the prompt empty. */
  emptyFieldNotice?(): string | undefined;
}

async function* requestEntries(file: TextFile, { defaults }: RowSettings, limits: Limits) {
  for await (const entry of readRequestLines(file, limits.maxRequestBytes)) {
    if ("body" in entry && isRecord(entry.body)) {
      const { body } = entry;
      for (const [field, value] of Object.entries(defaults)) {
        if (field !== "max_tokens" || body.max_completion_tokens == null) body[field] ??= value;
      }
    }
    yield { ...entry, cells: [entry.custom_id ?? undefined] };
  }
}

function requestOf({ prompt = "", system, raw, defaults }: RowSettings, valueFor: (field: string) => string) {
  const content = fill(prompt, valueFor);
  if (raw) return { url: COMPLETION_URL, body: { prompt: content, ...defaults } };
  const messages = [{ role: "user", content }];
  if (system !== undefined) messages.unshift({ role: "system", content: fill(system, valueFor) });
  return { url: CHAT_URL, body: { messages, ...defaults } };
}

function promptedInput(records: Records, fields: string[], settings: RowSettings, limits: Limits): Input {
  const { columns, notice } = records;
  const indexes = new Map(fields.map((field) => [field, findColumn(columns, field)]));
  const idIndex = findColumn(columns, "custom_id");
  // A line of totals or units often shows only by an empty cell. Such a row may be meant, so it still runs.
  let rowsWithEmptyField = 0;
  let firstEmptyField = "";
  const emptyFieldNotice = () =>
    rowsWithEmptyField === 0
      ? undefined
      : `${firstEmptyField}. Rows with an empty field (${rowsWithEmptyField} in all) run like any other.`;

  async function* entries() {
    let count = 0;
    for await (const { line, cells, fault } of records.read()) {
      count++;
      const head = { line, cells, custom_id: cells[idIndex] || `row-${count}` };
      const cellFor = (field: string) => cells[indexes.get(field) ?? -1];
      const absent = fields.find((field) => cellFor(field) === undefined);
      if (fault || absent !== undefined) {
        const message = `Line ${line} has no value for ${quote(absent)}.`;
        yield { ...head, fault: fault ?? badRequest("missing_field", message, absent) };
        continue;
      }
      const empty = fields.find((field) => cellFor(field)?.trim() === "");
      if (empty !== undefined) {
        rowsWithEmptyField++;
        firstEmptyField ||= `On line ${line}, ${quote(empty)} is empty`;
      }
      const request = requestOf(settings, (field) => cellFor(field) ?? "");
      const bytes = Buffer.byteLength(JSON.stringify(request.body));
      const { maxRequestBytes } = limits;
      yield {
        ...head,
        ...(bytes > maxRequestBytes ? { fault: rowTooLarge(bytes, maxRequestBytes) } : request),
      };
    }
  }
  return { columns, notice, entries: entries(), emptyFieldNotice };
}

/** Throws at once when the prompt and the file's columns do not fit. */
export async function openInput(file: TextFile, settings: RowSettings, limits: Limits): Promise<Input> {
  if (settings.prompt === undefined) {
    return { columns: ["custom_id"], entries: requestEntries(file, settings, limits) };
  }
  const fields = [...new Set([settings.prompt, settings.system ?? ""].flatMap(fieldsOf))];
  if (fields.length === 0) {
    throw new Error("--prompt names no column, so every row would be the same. Write a column as {{name}}.");
  }
  const records = looksLikeJson(await file.head())
    ? await openJsonRecords(file, fields, limits)
    : await openTable(file, fields);
  return promptedInput(records, fields, settings, limits);
}
