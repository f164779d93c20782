// Reads one leaf of a row group, a page at a time. hyparquet's readers take a whole row group at once, and pandas
// puts a million rows in one, so this drives hyparquet's page decoder itself.
import { crc32 } from "node:zlib";
import type { ColumnMetaData, DecodedArray, PageHeader } from "hyparquet";
import { parquetHeader } from "hyparquet/src/column.js";
import { DEFAULT_PARSERS } from "hyparquet/src/convert.js";
import { decompressPage, readDataPage, readDataPageV2 } from "hyparquet/src/datapage.js";
import { readRleBitPackedHybrid } from "hyparquet/src/encoding.js";
import { readPlain } from "hyparquet/src/plain.js";
import { getMaxRepetitionLevel } from "hyparquet/src/schema.js";
import type { ColumnDecoder, DataPage } from "hyparquet/src/types.js";
import { formatBytes } from "../../protocol/units.js";
import { readRange } from "../lines.js";
import { MAX_CELL_VALUES, type TypedCell } from "../table/cell.js";
import { unreadable } from "../table/records.js";
import { CODECS } from "./codecs.js";
import { MAX_PAGE_BYTES, MAX_PAGE_VALUES } from "./limits.js";
import type { Leaf } from "./shape.js";

/** A page's header is short, unless its statistics quote long values. */
const HEADER_BYTES = [2 ** 10, 2 ** 14, 2 ** 24];
const EMPTY_PAGE: DataPage = {
  definitionLevels: new Uint8Array(),
  repetitionLevels: new Uint8Array(),
  dataPage: [],
};

/** One row of a column is over the limits on a cell. The reader of the rows says which. */
export class CellTooLarge extends Error {}

function readerOf(bytes: Uint8Array) {
  return { view: new DataView(bytes.buffer, bytes.byteOffset, bytes.length), offset: 0 };
}

function contentOf(header: PageHeader) {
  const content = header.data_page_header ?? header.data_page_header_v2 ?? header.dictionary_page_header;
  if (!content) throw new Error("a page is of no known kind");
  const bytes = Math.max(header.uncompressed_page_size, header.compressed_page_size);
  if (bytes <= MAX_PAGE_BYTES && content.num_values <= MAX_PAGE_VALUES) return content;
  const limits = `${formatBytes(MAX_PAGE_BYTES)} or ${MAX_PAGE_VALUES} values`;
  throw unreadable(`A page of the Parquet file is over ${limits}. Write it with smaller row groups.`);
}

/** Goes through a leaf's entries. An entry is a value, a null or an empty list, and has two levels that say which. */
export class LeafReader {
  readonly #decoder: ColumnDecoder;
  readonly #end: number;
  #position: number;
  #dictionary: DecodedArray = [];
  #page = EMPTY_PAGE;
  #usesDictionary = false;
  #entries = 0;
  #entry = 0;
  #value = 0;

  constructor(
    private readonly descriptor: number,
    chunk: ColumnMetaData | undefined,
    private readonly leaf: Leaf,
  ) {
    const { element, path } = leaf;
    if (!chunk || chunk.type !== element.type) throw new Error("a column has no data of its type");
    const root = { element: { name: "" }, children: [], count: 1, path: [] };
    this.#decoder = {
      pathInSchema: chunk.path_in_schema,
      type: chunk.type,
      codec: chunk.codec,
      element,
      schemaPath: [root, ...path],
      parsers: DEFAULT_PARSERS,
      compressors: CODECS,
    };
    this.#position = Number(chunk.dictionary_page_offset || chunk.data_page_offset);
    this.#end = this.#position + Number(chunk.total_compressed_size);
  }

  /** The next entry's definition level. */
  get definition(): number {
    if (!this.#hasEntry()) throw new Error(`column ${this.#decoder.pathInSchema[0]} ends early`);
    return this.#page.definitionLevels[this.#entry] ?? 0;
  }

  /** The next entry's repetition level. It is zero at the start of a row, and after the last one. */
  get repetition(): number {
    return this.#hasEntry() ? (this.#page.repetitionLevels[this.#entry] ?? 0) : 0;
  }

  /** Takes the next entry. */
  next(): TypedCell | null {
    const isValue = this.definition === this.leaf.definition;
    this.#entry++;
    if (!isValue) return null;
    const found = this.#page.dataPage[this.#value++];
    const stored = this.#usesDictionary ? this.#dictionary[found] : found;
    if (stored === undefined) throw new Error("a value is missing");
    return this.leaf.conversion.toCell(stored);
  }

  /** The texts in the chunk's dictionary, if it has one of at most this size. Call it in place of reading rows. */
  dictionaryTexts(maxBytes: number): string[] | undefined {
    if (this.#position >= this.#end) return undefined;
    const header = this.#readHeader();
    if (!header.dictionary_page_header || header.uncompressed_page_size > maxBytes) return undefined;
    this.#readPage(header);
    return Array.from(this.#dictionary, (stored) => this.leaf.conversion.toCell(stored).text);
  }

  #hasEntry(): boolean {
    while (this.#entry === this.#entries && this.#position < this.#end) this.#readPage(this.#readHeader());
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

  #readPage(header: PageHeader): void {
    const { num_values: entries, encoding } = contentOf(header);
    const bytes = this.#read(header.compressed_page_size);
    if (bytes.length !== header.compressed_page_size) throw new Error("a page is cut short");
    if (header.crc !== undefined && header.crc >>> 0 !== crc32(bytes)) throw new Error("a checksum is wrong");
    this.#position += bytes.length;
    // A column of nulls has an empty dictionary, which the LZ4 decoder would refuse.
    if (entries === 0) return;
    const { type, element, codec } = this.#decoder;
    const unpacked = () => decompressPage(bytes, header.uncompressed_page_size, codec, CODECS);
    if (header.data_page_header) {
      const page = unpacked();
      this.#checkRowLengths(page, entries);
      this.#page = readDataPage(page, header.data_page_header, this.#decoder);
    } else if (header.data_page_header_v2) {
      this.#checkRowLengths(bytes, entries, header.data_page_header_v2.repetition_levels_byte_length);
      this.#page = readDataPageV2(bytes, header, this.#decoder);
    } else {
      this.#dictionary = readPlain(readerOf(unpacked()), type, entries, element.type_length);
      return;
    }
    this.#usesDictionary = encoding.endsWith("_DICTIONARY");
    this.#entries = entries;
    this.#entry = 0;
    this.#value = 0;
  }

  /** A few bytes can stand for one list of millions. Its repetition levels show that before any value is decoded. */
  #checkRowLengths(page: Uint8Array, entries: number, levelBytes?: number): void {
    if (entries <= MAX_CELL_VALUES) return;
    const deepest = getMaxRepetitionLevel(this.#decoder.schemaPath);
    if (deepest === 0) return;
    const levels = new Uint8Array(entries);
    readRleBitPackedHybrid(readerOf(page), 32 - Math.clz32(deepest), levels, levelBytes);
    let length = 0;
    for (let at = 0; at < entries; at++) {
      length = levels[at] === 0 ? 1 : length + 1;
      if (length > MAX_CELL_VALUES) throw new CellTooLarge();
    }
  }
}
