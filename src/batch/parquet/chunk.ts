// Writes one leaf of a row group. hyparquet-writer is given the bare physical type, so that it converts nothing, and
// any annotation can go in the footer unchanged.
import type { SchemaElement } from "hyparquet";
import type { ByteWriter } from "hyparquet-writer";
import { getPageBoundaries, writeColumn } from "hyparquet-writer/src/column.js";
import { writeDataPageV2 } from "hyparquet-writer/src/datapage.js";
import { writeDictionaryPage } from "hyparquet-writer/src/dictionary.js";
import { snappyCompress } from "hyparquet-writer/src/snappy.js";
import type { ColumnEncoder, PageData } from "hyparquet-writer/src/types.js";
import type { Leaf } from "./shape.js";
import type { Entries } from "./shred.js";

const PAGE_BYTES = 2 ** 20;

/** The writer has its own, older copy of hyparquet's types. */
export type Chunk = ReturnType<typeof writeColumn>["chunk"];

/** Statistics let a reader skip row groups. They are right only if values sort as their physical type does. */
function sortsAsStored({
  type,
  converted_type: converted = "UTF8",
  logical_type: logical,
}: SchemaElement): boolean {
  const isPlain =
    /^(UTF8|DATE|TIME|INT_)/.test(converted) && type !== "INT96" && type !== "FIXED_LEN_BYTE_ARRAY";
  return isPlain && (!logical || ["STRING", "DATE", "TIME", "TIMESTAMP"].includes(logical.type));
}

function int96Bytes(value: unknown): Buffer | null {
  if (value === null) return null;
  const bytes = Buffer.alloc(12);
  bytes.writeBigUInt64LE(BigInt.asUintN(64, value as bigint));
  bytes.writeInt32LE(Number(BigInt.asIntN(32, (value as bigint) >> 64n)), 8);
  return bytes;
}

/** Arrow takes a column's categories, and their order, from its dictionary. So this writes the one that was read. */
function writeCategorical(
  writer: ByteWriter,
  column: ColumnEncoder,
  data: PageData,
  categories: string[],
): Chunk {
  const codes = new Map([...new Set(categories)].map((text, code) => [text, code]));
  const values = (data.values as (string | null)[]).map((text) => {
    if (text !== null && !codes.has(text)) codes.set(text, codes.size);
    return text === null ? null : codes.get(text);
  });
  const start = writer.offset;
  let bytes = writeDictionaryPage(writer, column, [...codes.keys()]);
  const dataStart = writer.offset;
  for (const { start, end } of getPageBoundaries(values, "INT32", undefined, PAGE_BYTES)) {
    const definitionLevels = data.definitionLevels.slice(start, end);
    const pageData = { ...data, values: values.slice(start, end), definitionLevels, repetitionLevels: [] };
    bytes += writeDataPageV2({ writer, column, encoding: "RLE_DICTIONARY", pageData });
  }
  return {
    file_offset: BigInt(start),
    meta_data: {
      type: "BYTE_ARRAY",
      encodings: ["PLAIN", "RLE_DICTIONARY"],
      path_in_schema: [column.columnName],
      codec: column.codec,
      num_values: BigInt(values.length),
      total_compressed_size: BigInt(writer.offset - start),
      total_uncompressed_size: BigInt(bytes),
      dictionary_page_offset: BigInt(start),
      data_page_offset: BigInt(dataStart),
    },
  };
}

export function writeChunk(writer: ByteWriter, leaf: Leaf, entries: Entries, categories?: string[]): Chunk {
  const { name, type, type_length, converted_type } = leaf.element;
  const path = leaf.path.map(({ element: { name, repetition_type } }) => ({ name, repetition_type }));
  // The writer has no INT96, which is encoded just as any 12 bytes are.
  const isInt96 = type === "INT96";
  const column: ColumnEncoder = {
    columnName: name,
    element: isInt96 ? { name, type: "FIXED_LEN_BYTE_ARRAY", type_length: 12 } : { name, type, type_length },
    schemaPath: [{ name: "" }, ...path],
    codec: "SNAPPY",
    compressors: { SNAPPY: snappyCompress },
    stats: path.length === 1 && sortsAsStored(leaf.element),
    pageSize: PAGE_BYTES,
    columnIndex: false,
    offsetIndex: false,
  };
  const values = isInt96 ? entries.values.map(int96Bytes) : entries.values;
  const pageData = { ...entries, values, maxDefinitionLevel: leaf.definition };
  if (categories && type === "BYTE_ARRAY" && converted_type === "UTF8")
    return writeCategorical(writer, column, pageData, categories);
  const { chunk } = writeColumn({ writer, column, pageData });
  if (isInt96 && chunk.meta_data) chunk.meta_data.type = type;
  return chunk;
}
