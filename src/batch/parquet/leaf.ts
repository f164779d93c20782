// Converts between the values that Parquet stores and the text of a cell, in both directions and with nothing lost.
// hyparquet's own conversions would round decimals to doubles, and times to milliseconds.
import { isUtf8 } from "node:buffer";
import type { SchemaElement } from "hyparquet";
import type { CellType } from "../table/cell.js";
import { DAY, formatTime, MILLISECOND, parseTime, type TimeType } from "../table/dates.js";

const UNITS = { MILLIS: MILLISECOND, MICROS: 1000n, NANOS: 1n };
const BASE64 = "base64:";

/** A leaf is a column of single values, which may be inside a list or a struct. */
export interface Leaf {
  type: CellType;
  /** The schema element with which hyparquet reads what `toText` takes. */
  readAs: SchemaElement;
  toText(stored: unknown): string;
  /** What hyparquet-writer takes for the element. */
  fromText(text: string): unknown;
}

type Conversion = Omit<Leaf, "readAs"> & { readAs?: SchemaElement };

function integerOf(stored: unknown): bigint {
  if (!(stored instanceof Uint8Array)) return BigInt(stored as number | bigint);
  return BigInt.asIntN(8 * stored.length, BigInt(`0x0${Buffer.from(stored).toString("hex")}`));
}

function decimal(scale: number): Conversion {
  return {
    type: scale === 0 ? "integer" : "number",
    toText(stored) {
      const value = integerOf(stored);
      if (scale === 0) return String(value);
      const digits = String(value < 0n ? -value : value).padStart(scale + 1, "0");
      return `${value < 0n ? "-" : ""}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
    },
    fromText(text) {
      const [whole, fraction = ""] = text.split(".");
      return BigInt(whole + fraction.padEnd(scale, "0"));
    },
  };
}

function time(type: TimeType, unit: bigint, { type: stored }: SchemaElement, suffix = ""): Conversion {
  return {
    type,
    toText: (value) => formatTime(type, integerOf(value) * unit) + suffix,
    fromText: (text) => (stored === "INT32" ? Number(parseTime(text) / unit) : parseTime(text) / unit),
  };
}

function timeOf(element: SchemaElement): Conversion | undefined {
  const { type, converted_type: converted, logical_type: logical } = element;
  if (type === "INT96") return time("datetime", UNITS.NANOS, element);
  if (converted === "DATE" || logical?.type === "DATE") return time("date", DAY, element);
  if (logical?.type === "TIME") return time("time", UNITS[logical.unit], element);
  if (logical?.type === "TIMESTAMP")
    return time("datetime", UNITS[logical.unit], element, logical.isAdjustedToUTC ? "Z" : "");
  const [kind, unit] = (converted ?? "").split("_") as [string, keyof typeof UNITS];
  if (kind === "TIME") return time("time", UNITS[unit], element);
  return kind === "TIMESTAMP" ? time("datetime", UNITS[unit], element, "Z") : undefined;
}

/** The fewest digits that give the same 32-bit float: 0.1, and not 0.10000000149011612. */
function floatText(value: unknown): string {
  const shortest = [6, 7, 8, 9].map((digits) => Number((value as number).toPrecision(digits)));
  return String(shortest.find((short) => Math.fround(short) === value) ?? value);
}

/** Some writers store text as plain bytes, so bytes that are UTF-8 are text. */
const BYTES: Conversion = {
  type: "text",
  toText(stored) {
    const bytes = Buffer.from(stored as Uint8Array);
    const isText = isUtf8(bytes) && !String(bytes).startsWith(BASE64);
    return isText ? String(bytes) : BASE64 + bytes.toString("base64");
  },
  fromText: (text) =>
    text.startsWith(BASE64) ? Buffer.from(text.slice(BASE64.length), "base64") : Buffer.from(text),
};

function conversionOf(element: SchemaElement): Conversion {
  const { type, converted_type: converted, logical_type: logical } = element;
  if (converted === "DECIMAL") return decimal(element.scale ?? 0);
  const asTime = timeOf(element);
  if (asTime) return asTime;
  const plain = (cellType: CellType, fromText: Leaf["fromText"], toText: Leaf["toText"] = String) => ({
    type: cellType,
    readAs: element,
    toText,
    fromText,
  });
  if (type === "BOOLEAN") return plain("boolean", (text) => text === "true");
  if (type === "INT32") return plain("integer", Number);
  if (type === "INT64") return plain("integer", BigInt);
  if (type === "FLOAT") return plain("number", Number, floatText);
  if (type === "DOUBLE" || logical?.type === "FLOAT16") return plain("number", Number);
  const isText = converted === "UTF8" || logical?.type === "STRING" || logical?.type === "UUID";
  return isText ? plain("text", String) : BYTES;
}

export function leafOf(element: SchemaElement): Leaf {
  const { name, type, type_length, repetition_type } = element;
  return { readAs: { name, type, type_length, repetition_type }, ...conversionOf(element) };
}
