// Writes a table as Parquet, with hyparquet-writer. Memory holds one row group.
import type { KeyValue, SchemaTree } from "hyparquet";
import { getSchemaPath, isListLike, isMapLike } from "hyparquet/src/schema.js";
import { ByteWriter, ParquetWriter } from "hyparquet-writer";
import { parseJson } from "../../protocol/json.js";
import { type Cell, textOf } from "../table/cell.js";
import { distinctNames, type Table } from "../table/column.js";
import { leafOf } from "./leaf.js";
import { elementsOf } from "./schema.js";

/** A row group ends at this many characters, with each cell counted as 32 more for the memory that it takes. */
const GROUP_CHARACTERS = 4 * 2 ** 20;
const CELL_CHARACTERS = 32;

/** The writer has its own, older copy of hyparquet's types. */
type WriterSchema = ParquetWriter["schema"];
type Encoder = (value: unknown) => unknown;

/** Turns a value of a JSON cell, or the text of any other, into what the writer takes for this part of the schema. */
function encoderOf(tree: SchemaTree): Encoder {
  const encode = definedEncoderOf(tree);
  return (value) => (value == null ? null : encode(value));
}

function definedEncoderOf(tree: SchemaTree): Encoder {
  const { element, children } = tree;
  if (children.length === 0) {
    const { fromText } = leafOf(element);
    return (value) => fromText(String(value));
  }
  if (isListLike(tree) || isMapLike(tree)) {
    const [first, second] = (children[0] as SchemaTree).children.map(encoderOf) as [Encoder, Encoder];
    if (isListLike(tree)) return (list) => (list as unknown[]).map(first);
    return (map) =>
      Object.entries(map as object).map(([key, value]) => ({ key: first(key), value: second(value) }));
  }
  const fields = children.map((child) => ({ name: child.element.name, encode: encoderOf(child) }));
  return (struct) =>
    Object.fromEntries(fields.map(({ name, encode }) => [name, encode(Reflect.get(struct as object, name))]));
}

function cellEncoderOf(tree: SchemaTree): (cell: Cell | undefined) => unknown {
  const encode = definedEncoderOf(tree);
  const isNested = tree.children.length > 0;
  const isText = !isNested && leafOf(tree.element).type === "text";
  return (cell) => {
    if (cell == null || (cell === "" && !isText)) return null;
    return encode(isNested ? parseJson(textOf(cell)) : textOf(cell));
  };
}

export async function* parquetBlocks({ columns, rows }: Table, pandas?: KeyValue): AsyncGenerator<Buffer> {
  const names = distinctNames(columns);
  const elements = columns.flatMap((column, at) => elementsOf(column, names[at] as string));
  const schema = [{ name: "schema", num_children: columns.length }, ...elements];
  const group = names.map((name) => ({
    name,
    data: [] as unknown[],
    offsetIndex: false,
    encode: cellEncoderOf(getSchemaPath(schema, [name])[1] as SchemaTree),
  }));
  const bytes = new ByteWriter();
  const writer = new ParquetWriter({
    writer: bytes,
    schema: schema as WriterSchema,
    kvMetadata: pandas && [pandas],
  });

  function takeBytes(): Buffer {
    const block = Buffer.from(bytes.getBuffer());
    bytes.index = 0;
    return block;
  }

  let characters = 0;
  async function endGroup(): Promise<Buffer> {
    await writer.write({ columnData: group, rowGroupSize: Number.MAX_SAFE_INTEGER });
    for (const column of group) column.data = [];
    characters = 0;
    return takeBytes();
  }

  for await (const cells of rows) {
    for (const [at, { data, encode }] of group.entries()) {
      data.push(encode(cells[at]));
      characters += CELL_CHARACTERS + textOf(cells[at]).length;
    }
    if (characters >= GROUP_CHARACTERS) yield await endGroup();
  }
  yield await endGroup();
  await writer.finish();
  yield takeBytes();
}
