// Puts one row of a column together from its leaves' entries. A list, a map or a struct becomes JSON.
import { MAX_CELL_LENGTH, MAX_CELL_VALUES, type TypedCell } from "../table/cell.js";
import { isDouble } from "../table/column.js";
import { extensionOf } from "./arrow.js";
import { exactText } from "./conversion.js";
import { CellTooLarge, type LeafReader } from "./pages.js";
import type { Leaf, List, Shape, Struct } from "./shape.js";
import { hasVariant, variantCell } from "./variant.js";

/** What a JSON number cannot hold exactly is a string. */
function leafJson({ type, text }: TypedCell): string {
  if (type === "integer" || type === "boolean") return text;
  if (type !== "number") return JSON.stringify(text);
  const value = Number(text);
  const short = exactText(value);
  const gainsExponent = short.includes("e") && !text.includes("e");
  return Number.isFinite(value) && isDouble(text) && !gainsExponent ? short : `"${text}"`;
}

/** One of pandas' intervals, as pandas shows it: "(0, 10]". */
function intervalText(json: string, closed: unknown): string {
  const [, left, right] = /^\{"left":"?(.*?)"?,"right":"?(.*?)"?\}$/.exec(json) ?? [];
  const has = (side: string) => closed === side || closed === "both";
  return left === undefined ? json : `${has("left") ? "[" : "("}${left}, ${right}${has("right") ? "]" : ")"}`;
}

export class Assembler {
  /** Which ends the column's intervals include, if it has pandas' intervals. */
  readonly #closed: unknown;
  readonly #hasVariant: boolean;
  /** How much of the limits on a cell the current row has used. */
  #values = 0;
  #length = 0;

  constructor(
    private readonly shape: Shape,
    private readonly readers: LeafReader[],
  ) {
    this.#closed = extensionOf(shape.arrow, "pandas.interval")?.closed;
    this.#hasVariant = hasVariant(shape);
  }

  next(): TypedCell | null {
    if (this.shape.kind === "leaf") return this.#readerOf(this.shape).next();
    this.#values = 0;
    this.#length = 0;
    const text = this.#json(this.shape);
    if (text === "null") return null;
    if (this.#hasVariant) return variantCell(this.shape, text);
    return this.#closed
      ? { type: "json", text, shown: intervalText(text, this.#closed) }
      : { type: "json", text };
  }

  /** Any leaf inside a list or a struct tells whether that is null, and where a list ends. */
  #readerOf({ leaves }: Shape): LeafReader {
    return this.readers[(leaves[0] as Leaf).index] as LeafReader;
  }

  #count(values: number, json: string): string {
    this.#values += values;
    this.#length += json.length;
    if (this.#values > MAX_CELL_VALUES || this.#length > MAX_CELL_LENGTH) throw new CellTooLarge();
    return json;
  }

  /** A null or an empty list has one entry in each leaf inside it. */
  #skip({ leaves }: Shape, json: string): string {
    for (const leaf of leaves) this.#readerOf(leaf).next();
    return this.#count(leaves.length, json);
  }

  #json(shape: Shape): string {
    const reader = this.#readerOf(shape);
    if (reader.definition < shape.definition) {
      if (!shape.isOptional) throw new Error("a required value is null");
      return this.#skip(shape, "null");
    }
    if (shape.kind === "struct") return this.#structJson(shape);
    if (shape.kind === "leaf") return this.#count(1, leafJson(reader.next() as TypedCell));
    const { entry } = shape;
    const isObject = entry?.key.kind === "leaf" && !entry.key.isOptional;
    if (reader.definition === shape.definition) return this.#skip(shape, isObject ? "{}" : "[]");
    if (!isObject) return `[${this.#items(shape, () => this.#json(shape.item))}]`;
    const pairs = this.#items(shape, () => [this.#json(entry.key), this.#json(entry.value)] as const);
    // An object cannot have a key twice.
    if (new Set(pairs.map(([key]) => key)).size < pairs.length) {
      const [keyName, valueName] = (shape.item as Struct).fields.map(({ name }) => JSON.stringify(name));
      return `[${pairs.map(([key, value]) => this.#count(0, `{${keyName}:${key},${valueName}:${value}}`))}]`;
    }
    return `{${pairs.map(([key, value]) => `${key.startsWith('"') ? key : `"${key}"`}:${value}`)}}`;
  }

  #structJson({ fields }: Struct): string {
    return `{${fields.map(({ name, shape }) => `${this.#count(0, JSON.stringify(name))}:${this.#json(shape)}`)}}`;
  }

  #items<Item>(list: List, read: () => Item): Item[] {
    const reader = this.#readerOf(list);
    const items = [read()];
    while (reader.repetition === list.repetition) items.push(read());
    return items;
  }
}
