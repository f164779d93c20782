// Reads plain JSONL records as a table, whose columns are all the keys that the records have.
import { PlateauError } from "../../protocol/errors.js";
import type { Limits } from "../../protocol/limits.js";
import { checkJsonDepth } from "../../protocol/request-check.js";
import { type JsonLine, readJsonLines } from "./json-lines.js";
import { fold, missingField, type Records } from "./template.js";
import { type TextFile, unreadable } from "./text-file.js";

const MAX_COLUMNS = 4096;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** JSON.parse would round a long id, so those are read as the text that they were written in. */
function withExactNumbers({ value, text }: Extract<JsonLine, { text: string }>): Record<string, unknown> {
  if (!/[:,[]\s*-?\d{16}/.test(text)) return value;
  return JSON.parse(
    text.replace(STRING_OR_NUMBER, (token) => (/^-?\d{16}/.test(token) ? `"${token}"` : token)),
  );
}

function cellOf(value: unknown): string | undefined {
  return typeof value === "string" ? value : value == null ? undefined : JSON.stringify(value);
}

export async function openJsonRecords(file: TextFile, fields: string[], limits: Limits): Promise<Records> {
  const lines = () => readJsonLines(file, limits.maxRequestBytes);
  const columns: string[] = [];
  const indexes = new Map<string, number>();
  for await (const found of lines()) {
    const keys = "value" in found ? Object.keys(found.value) : [];
    for (const key of keys.filter((name) => !indexes.has(name))) {
      // Records may spell one key in different ways. It is another column only when a record has both.
      const existing = columns.findIndex(
        (name, at) => fold(name) === fold(key) && !keys.some((other) => indexes.get(other) === at),
      );
      indexes.set(key, existing >= 0 ? existing : columns.push(key) - 1);
      if (indexes.size > MAX_COLUMNS)
        throw unreadable(`The records have over ${MAX_COLUMNS} different keys.`);
    }
  }
  const absent = fields.find((field) => !columns.some((name) => fold(name) === fold(field)));
  if (absent !== undefined) throw missingField(absent, columns);

  return {
    columns,
    async *read() {
      for await (const found of lines()) {
        const { line } = found;
        const cells: (string | undefined)[] = [];
        try {
          if ("fault" in found) throw found.fault;
          checkJsonDepth(found.value, limits.maxJsonDepth);
          for (const [key, value] of Object.entries(withExactNumbers(found))) {
            cells[indexes.get(key) ?? columns.length] = cellOf(value);
          }
          yield { line, cells };
        } catch (fault) {
          if (!(fault instanceof PlateauError)) throw fault;
          yield { line, cells, fault };
        }
      }
    },
  };
}
