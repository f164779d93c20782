// Reads one leaf of a row group, a page at a time. hyparquet's readers take a whole row group at once, and pandas
// puts a million rows in one, so this drives hyparquet's page decoder itself.
import { crc32 } from "node:zlib";
import type { ColumnMetaData, DecodedArray, PageHeader, SchemaTree } from "hyparquet";
import { parquetHeader, readPage } from "hyparquet/src/column.js";
import { convert, DEFAULT_PARSERS } from "hyparquet/src/convert.js";
import { getMaxDefinitionLevel, isFlatColumn } from "hyparquet/src/schema.js";
import type { ColumnDecoder, PageResult } from "hyparquet/src/types.js";
import { formatBytes } from "../../protocol/units.js";
import { readRange } from "../lines.js";
import type { TypedCell } from "../table/cell.js";
import { unreadable } from "../table/records.js";
import { CODECS } from "./codecs.js";
import { type Leaf, leafOf } from "./leaf.js";

/** Writers aim at pages of 1 MiB. DuckDB's can reach 100. */
const MAX_PAGE_BYTES = 256 * 2 ** 20;
const MAX_PAGE_VALUES = 2 ** 25;
/** A page's header is short, unless its statistics quote long values. */
const HEADER_BYTES = [2 ** 10, 2 ** 14, 2 ** 24];

/** Only Spark's old 96-bit timestamps reach this parser, since `readAs` names no type of time. */
export const PARSERS = { ...DEFAULT_PARSERS, timestampFromNanoseconds: (nanoseconds: bigint) => nanoseconds };

function readerOf(bytes: Buffer) {
  return { view: new DataView(bytes.buffer, bytes.byteOffset, bytes.length), offset: 0 };
}

function checkSize(header: PageHeader): void {
  const { num_values = 0 } =
    header.data_page_header ?? header.data_page_header_v2 ?? header.dictionary_page_header ?? {};
  const bytes = Math.max(header.uncompressed_page_size, header.compressed_page_size);
  if (bytes <= MAX_PAGE_BYTES && num_values <= MAX_PAGE_VALUES) return;
  const limits = `${formatBytes(MAX_PAGE_BYTES)} or ${MAX_PAGE_VALUES} values`;
  throw unreadable(`A page of the Parquet file is over ${limits}. Write it with smaller row groups.`);
}

export class LeafReader {
  readonly #leaf: Leaf;
  readonly #decoder: ColumnDecoder;
  readonly #isFlat: boolean;
  readonly #fullyDefined: number;
  readonly #end: number;
  #position: number;
  #dictionary: DecodedArray | undefined;
  #page: PageResult = { skipped: 0 };
  /** An entry is a value, a null or an empty list. Only a value has a place in a nested page's data. */
  #entries = 0;
  #entry = 0;
  #value = 0;

  constructor(
    private readonly descriptor: number,
    chunk: ColumnMetaData,
    schemaPath: SchemaTree[],
  ) {
    const { element } = schemaPath.at(-1) as SchemaTree;
    this.#leaf = leafOf(element);
    this.#decoder = {
      pathInSchema: chunk.path_in_schema,
      type: chunk.type,
      codec: chunk.codec,
      element: this.#leaf.readAs,
      schemaPath,
      parsers: PARSERS,
      compressors: CODECS,
      utf8: false,
    };
    this.#isFlat = isFlatColumn(schemaPath);
    this.#fullyDefined = getMaxDefinitionLevel(schemaPath);
    this.#position = Number(chunk.dictionary_page_offset || chunk.data_page_offset);
    this.#end = this.#position + Number(chunk.total_compressed_size);
  }

  /** The next row of a flat column. */
  nextCell(): TypedCell | null {
    this.#expectEntry();
    return this.#cellOf(this.#page.data?.[this.#entry++]);
  }

  /** The next row of a nested column, in Dremel's encoding. It may run on into the next page. */
  nextLevels(): { definitions: number[]; repetitions: number[]; cells: (TypedCell | null)[] } {
    const row: ReturnType<LeafReader["nextLevels"]> = { definitions: [], repetitions: [], cells: [] };
    this.#expectEntry();
    do {
      const { data, definitionLevels, repetitionLevels } = this.#page;
      const definition = definitionLevels?.[this.#entry] ?? this.#fullyDefined;
      row.definitions.push(definition);
      row.repetitions.push(repetitionLevels?.[this.#entry++] ?? 0);
      if (definition === this.#fullyDefined) row.cells.push(this.#cellOf(data?.[this.#value++]));
      if (row.definitions.length > MAX_PAGE_VALUES) throw new Error("a list has no end");
    } while (this.#hasEntry() && this.#page.repetitionLevels?.[this.#entry]);
    return row;
  }

  #cellOf(stored: unknown): TypedCell | null {
    if (stored === undefined) throw new Error("a value is missing");
    return stored === null ? null : { type: this.#leaf.type, text: this.#leaf.toText(stored) };
  }

  #expectEntry(): void {
    if (!this.#hasEntry()) throw new Error(`column ${this.#decoder.pathInSchema[0]} ends early`);
  }

  #hasEntry(): boolean {
    while (this.#entry === this.#entries && this.#position < this.#end) this.#readPage();
    return this.#entry < this.#entries;
  }

  #read(bytes: number): Buffer {
    const start = this.#position;
    return readRange(this.descriptor, { start, end: Math.min(start + bytes, this.#end) });
  }

  /** A header does not say how long it is, so this reads more until all of it is there. */
  #readHeader(): PageHeader {
    for (const bytes of HEADER_BYTES) {
      const reader = readerOf(this.#read(bytes));
      try {
        const header = parquetHeader(reader);
        if (reader.offset >= bytes) continue;
        this.#position += reader.offset;
        return header;
      } catch {}
    }
    throw new Error("a page has no header");
  }

  #readPage(): void {
    const header = this.#readHeader();
    checkSize(header);
    const bytes = this.#read(header.compressed_page_size);
    if (bytes.length !== header.compressed_page_size) throw new Error("a page is cut short");
    if (header.crc !== undefined && header.crc >>> 0 !== crc32(bytes)) throw new Error("a checksum is wrong");
    this.#position += bytes.length;
    const page = readPage(readerOf(bytes), header, this.#decoder, this.#dictionary, 0);
    if (header.type === "DICTIONARY_PAGE") {
      this.#dictionary = page.data && convert(page.data, this.#decoder);
      return;
    }
    this.#page = page;
    this.#entries = (!this.#isFlat && page.definitionLevels?.length) || (page.data?.length ?? 0);
    this.#entry = 0;
    this.#value = 0;
  }
}
