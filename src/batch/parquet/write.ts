// Writes a table as Parquet. Memory holds one row group, as its cells' packed texts, and the footer.
import type { SchemaElement } from "hyparquet";
import { readVarInt } from "hyparquet/src/thrift.js";
import { ByteWriter } from "hyparquet-writer";
import { writeMetadata } from "hyparquet-writer/src/metadata.js";
import { type Cell, textOf } from "../table/cell.js";
import { type Column, distinctNames, type Table } from "../table/column.js";
import type { ParquetType } from "../table/parquet-type.js";
import { type Chunk, writeChunk } from "./chunk.js";
import { MAX_FOOTER_BYTES } from "./limits.js";
import { metadataOf } from "./metadata.js";
import { typeToWrite } from "./schema.js";
import { type Shape, shapeOf } from "./shape.js";
import { type Entries, shred } from "./shred.js";
import { hasVariant, type VariantCell } from "./variant.js";

const MAGIC = Buffer.from("PAR1");
/** Each leaf of each row group has a place in the footer, so a wider table has larger groups. */
const GROUP_BYTES = { forEachLeaf: 16 * 2 ** 10, least: 4 * 2 ** 20, most: 32 * 2 ** 20 };
const GROUP_ROWS = 2 ** 16;
/** The most that a leaf of a group takes in the footer, beside its name. */
const FOOTER_BYTES_OF_CHUNK = 128;

type Footer = Parameters<typeof writeMetadata>[1];

class ColumnWriter {
  readonly type: ParquetType;
  readonly elements: SchemaElement[];
  readonly shape: Shape;
  /** Each text follows its length plus one, and a null is a zero. Strings would take several times the memory. */
  readonly #packed = new ByteWriter();
  /** An empty cell of a CSV is an empty text in a column of text, and null in any other. */
  readonly #isText: boolean;
  readonly #hasVariant: boolean;

  constructor(column: Column, name: string) {
    this.type = typeToWrite(column);
    this.elements = this.type.elements.map((element, at) => (at === 0 ? { ...element, name } : element));
    this.shape = shapeOf(this.elements, this.type.arrow);
    this.#isText = this.shape.element.converted_type === "UTF8";
    this.#hasVariant = hasVariant(this.shape);
  }

  /** Returns the bytes that it takes. */
  add(cell: Cell | undefined): number {
    const isNull = cell == null || (cell === "" && !this.#isText);
    const stored = this.#hasVariant ? (cell as VariantCell | null)?.structs : undefined;
    const bytes = Buffer.from(stored ?? textOf(cell));
    this.#packed.appendVarInt(isNull ? 0 : bytes.length + 1);
    this.#packed.appendBytes(bytes);
    return bytes.length + 1;
  }

  /** Writes the cells that were added, and forgets them. */
  writeTo(file: ByteWriter): Chunk[] {
    const entries = shred(this.shape, this.#texts());
    this.#packed.index = 0;
    return this.shape.leaves.map((leaf) =>
      writeChunk(file, leaf, entries[leaf.index] as Entries, this.type.categories),
    );
  }

  *#texts(): Generator<string | null> {
    const { buffer, view, index: end } = this.#packed;
    const bytes = Buffer.from(buffer);
    for (const reader = { view, offset: 0 }; reader.offset < end; ) {
      const length = readVarInt(reader) - 1;
      yield length < 0 ? null : bytes.toString("utf8", reader.offset, reader.offset + length);
      reader.offset += Math.max(0, length);
    }
  }
}

/** Returns a function that says whether a row group is large enough, given how many have been written. */
function groupSizer(columns: ColumnWriter[]) {
  const leaves = columns.flatMap(({ shape }) => shape.leaves);
  const { forEachLeaf, least, most } = GROUP_BYTES;
  const groupBytes = Math.min(most, Math.max(least, forEachLeaf * leaves.length));
  const names = leaves.flatMap(({ path }) => path.map(({ element }) => element.name));
  const footerBytes = FOOTER_BYTES_OF_CHUNK * leaves.length + Buffer.byteLength(names.join());
  return (bytes: number, rows: number, groups: number) => {
    // Groups double with each eighth of the footer that a reader accepts, so that the footer never gets there.
    const scale = 2 ** Math.floor((8 * groups * footerBytes) / MAX_FOOTER_BYTES);
    return bytes >= scale * groupBytes || rows >= scale * GROUP_ROWS;
  };
}

export async function* parquetBlocks(table: Table): AsyncGenerator<Buffer> {
  const names = distinctNames(table.columns);
  const columns = table.columns.map((column, at) => new ColumnWriter(column, names[at] as string));
  const isFull = groupSizer(columns);
  const groups: Footer["row_groups"] = [];
  const file = new ByteWriter();
  file.appendBytes(MAGIC);

  function takeBytes(): Buffer {
    const block = Buffer.from(file.getBuffer());
    file.index = 0;
    return block;
  }

  let rows = 0;
  let bytes = 0;
  function* writeGroup(): Generator<Buffer> {
    const chunks: Chunk[] = [];
    for (const column of columns) {
      chunks.push(...column.writeTo(file));
      yield takeBytes();
    }
    const size = chunks.reduce((sum, { meta_data }) => sum + (meta_data?.total_uncompressed_size ?? 0n), 0n);
    groups.push({ columns: chunks, num_rows: BigInt(rows), total_byte_size: size });
    rows = 0;
    bytes = 0;
  }

  for await (const cells of table.rows) {
    for (const [at, column] of columns.entries()) bytes += column.add(cells[at]);
    if (isFull(bytes, ++rows, groups.length)) yield* writeGroup();
  }
  if (rows > 0) yield* writeGroup();
  const schema = [
    { name: "schema", num_children: columns.length },
    ...columns.flatMap(({ elements }) => elements),
  ];
  writeMetadata(file, {
    version: 2,
    created_by: "hyparquet",
    schema: schema as Footer["schema"],
    num_rows: groups.reduce((sum, { num_rows }) => sum + num_rows, 0n),
    row_groups: groups,
    key_value_metadata: metadataOf(columns),
    metadata_length: 0,
  });
  file.appendBytes(MAGIC);
  yield takeBytes();
}
