// Reads a Parquet file's records, with hyparquet. Memory holds one page of each column.
import type { FileHandle } from "node:fs/promises";
import { parquetMetadataAsync, parquetSchema, type RowGroup, type SchemaTree } from "hyparquet";
import { assembleColumn } from "hyparquet/src/assemble.js";
import { getSchemaPath, isFlatColumn } from "hyparquet/src/schema.js";
import type { AsyncPages, FileMetaData } from "hyparquet/src/types.js";
import { parseJson } from "../../protocol/json.js";
import { formatBytes } from "../../protocol/units.js";
import { readRange } from "../lines.js";
import { type Cell, cellOfJson, type TypedCell, textOf } from "../table/cell.js";
import { isDouble } from "../table/column.js";
import { isBlank } from "../table/header.js";
import { damaged, MAX_COLUMNS, type Records, unreadable } from "../table/records.js";
import { CELL_BYTES, type UnpackLimit } from "../table/unpack-limit.js";
import { LeafReader, PARSERS } from "./pages.js";
import { writableElements } from "./schema.js";

const MAX_FOOTER_BYTES = 64 * 2 ** 20;

async function readFooter(file: FileHandle): Promise<FileMetaData> {
  const { size } = await file.stat();
  const slice = (start: number, end = size) => {
    if (end - start > MAX_FOOTER_BYTES)
      throw unreadable(`The Parquet file's footer is over ${formatBytes(MAX_FOOTER_BYTES)}.`);
    return new Uint8Array(readRange(file.fd, { start, end })).buffer;
  };
  return parquetMetadataAsync({ byteLength: size, slice }, { geoparquet: false });
}

/** What the footer says the file holds, which is known before any page is read. */
function declaredBytes({ row_groups }: FileMetaData): number {
  let bytes = 0;
  for (const { meta_data: chunk } of row_groups.flatMap((group) => group.columns)) {
    if (chunk)
      bytes += Math.max(Number(chunk.total_uncompressed_size), CELL_BYTES * Number(chunk.num_values));
  }
  return bytes;
}

/** A value inside a list or a struct. What a JSON number cannot hold exactly stays a string. */
function jsonValueOf(cell: TypedCell | null): unknown {
  if (!cell) return null;
  const { type, text } = cell;
  if (type === "integer" || type === "boolean") return parseJson(text);
  const value = Number(text);
  const gainsExponent = String(value).includes("e") && !text.includes("e");
  return type === "number" && Number.isFinite(value) && isDouble(text) && !gainsExponent ? value : text;
}

/** Returns a function that reads the column's next cell. */
function columnReader(
  file: FileHandle,
  footer: FileMetaData,
  group: RowGroup,
  column: SchemaTree,
): () => Cell {
  const leaves = group.columns.flatMap(({ meta_data: chunk }) => {
    if (!chunk || chunk.path_in_schema[0] !== column.element.name) return [];
    const schemaPath = getSchemaPath(footer.schema, chunk.path_in_schema);
    const reader = new LeafReader(file.fd, chunk, schemaPath);
    return [{ path: chunk.path_in_schema.join("."), isFlat: isFlatColumn(schemaPath), reader }];
  });
  const [first] = leaves;
  if (!first) throw new Error(`column ${column.element.name} has no data`);
  if (first.isFlat) return () => first.reader.nextCell();
  return () => {
    const levels = new Map<string, AsyncPages>();
    for (const { path, reader } of leaves) {
      const { definitions, repetitions, cells } = reader.nextLevels();
      levels.set(path, {
        skipped: 0,
        data: [cells.map(jsonValueOf)],
        definitionLevels: Uint8Array.from(definitions),
        repetitionLevels: Uint8Array.from(repetitions),
      });
    }
    return cellOfJson(assembleColumn(column, levels, PARSERS, 0, 1)[0]);
  };
}

async function open(file: FileHandle, limit: UnpackLimit): Promise<Records> {
  const footer = await readFooter(file);
  if (footer.schema.length > 4 * MAX_COLUMNS) throw unreadable(`The file has over ${MAX_COLUMNS} columns.`);
  if (footer.schema.slice(1).some(({ name }) => name === undefined)) throw new Error("a column has no name");
  limit.check(declaredBytes(footer));
  const columns = parquetSchema(footer).children;
  return {
    columns: columns.map(({ element }) => element.name),
    unit: "Row",
    notices: [],
    parquet: {
      columns: columns.map(writableElements),
      pandas: footer.key_value_metadata?.find(({ key }) => key === "pandas"),
    },
    async *read() {
      let line = 0;
      let bytes = 0;
      try {
        for (const group of footer.row_groups) {
          const readers = columns.map((column) => columnReader(file, footer, group, column));
          for (let left = Number(group.num_rows); left > 0; left--) {
            const cells = readers.map((next) => next());
            const texts = cells.map(textOf);
            line++;
            // A dictionary lets every row repeat one long value, which the footer does not show.
            for (const text of texts) bytes += CELL_BYTES + text.length;
            limit.check(bytes);
            if (!texts.every(isBlank)) yield { line, cells };
          }
        }
      } catch (error) {
        throw damaged("Parquet file", error);
      }
    },
  };
}

export function openParquet(file: FileHandle, limit: UnpackLimit, _path = ""): Promise<Records> {
  return open(file, limit).catch((error) => Promise.reject(damaged("Parquet file", error)));
}
