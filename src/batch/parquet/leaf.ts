// Chooses the conversion for a column of single values. hyparquet's own conversions are not used: they would round
// decimals to doubles, and times to milliseconds. An annotation that is unknown, or does not fit, is ignored.
import { isUtf8 } from "node:buffer";
import type { SchemaElement } from "hyparquet";
import { parseFloat16 } from "hyparquet/src/convert.js";
import { unconvertFloat16 } from "hyparquet-writer/src/unconvert.js";
import { DAY } from "../table/dates.js";
import type { ArrowField } from "../table/parquet-type.js";
import { ARROW_TIME_UNITS, ArrowType, extensionOf } from "./arrow.js";
import { type Conversion, exactText, textCell } from "./conversion.js";
import { periodOf } from "./periods.js";
import { duration, INT96, INTERVAL, moment, orInfinite, timeOfDay, UNITS, zonedMoment } from "./times.js";

const BASE64 = "base64:";
/** Arrow's widest decimal has 76 digits. */
const MAX_SCALE = 76;

const bufferOf = (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

/** The same conversion, for values that are stored in another form. */
function storedAs<Stored, Value>(
  { toCell, fromText }: Conversion<Value>,
  load: (stored: Stored) => Value,
  store: (value: Value) => Stored,
): Conversion<Stored> {
  return { toCell: (stored) => toCell(load(stored)), fromText: (text) => store(fromText(text)) };
}

const BOOLEAN: Conversion<boolean> = {
  toCell: (value) => ({ type: "boolean", text: String(value) }),
  fromText: (text) => text === "true",
};

const INTEGER: Conversion<bigint> = {
  toCell: (value) => ({ type: "integer", text: String(value) }),
  fromText: BigInt,
};

const DOUBLE: Conversion<number> = {
  toCell: (value) => ({ type: "number", text: exactText(value) }),
  fromText: Number,
};

/** The fewest digits that give the same 32-bit float: 0.1, and not 0.10000000149011612. */
function shortestFloat(value: number): number {
  for (let digits = 6; digits <= 9 && value !== 0; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return value;
}

const STRING: Conversion<Uint8Array | string> = {
  toCell: (bytes) => textCell(bufferOf(bytes as Uint8Array).toString()),
  fromText: (text) => text,
};

/** Some writers store text as plain bytes, so UTF-8 with no control characters is text. */
export const BYTES: Conversion<Uint8Array> = {
  toCell(stored) {
    const bytes = bufferOf(stored);
    const text = isUtf8(bytes) ? bytes.toString() : BASE64;
    const isText = !text.startsWith(BASE64) && !/[^\P{Cc}\t\n\r]/u.test(text);
    return textCell(isText ? text : BASE64 + bytes.toString("base64"));
  },
  fromText: (text) =>
    text.startsWith(BASE64) ? Buffer.from(text.slice(BASE64.length), "base64") : Buffer.from(text),
};

const UUID: Conversion<Uint8Array> = {
  toCell: (bytes) =>
    textCell(
      bufferOf(bytes)
        .toString("hex")
        .replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-"),
    ),
  fromText: (text) => Buffer.from(text.replaceAll("-", ""), "hex"),
};

function decimalOf({ converted_type, scale = 0 }: SchemaElement): Conversion<bigint> | undefined {
  if (converted_type !== "DECIMAL" || scale < 0 || scale > MAX_SCALE) return undefined;
  if (scale === 0) return INTEGER;
  return {
    toCell(value) {
      const digits = String(value < 0n ? -value : value).padStart(scale + 1, "0");
      const text = `${value < 0n ? "-" : ""}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
      return { type: "number", text };
    },
    fromText(text) {
      const [whole, fraction = ""] = text.split(".");
      return BigInt(whole + fraction.padEnd(scale, "0"));
    },
  };
}

/** In two's complement, most significant byte first. */
function bigEndian(conversion: Conversion<bigint>, fixedLength: number | undefined): Conversion<Uint8Array> {
  return storedAs(
    conversion,
    (bytes: Uint8Array) => BigInt.asIntN(8 * bytes.length, BigInt(`0x0${bufferOf(bytes).toString("hex")}`)),
    (value) => {
      const length = fixedLength ?? ((value < 0n ? ~value : value).toString(2).length >> 3) + 1;
      return Buffer.from(
        BigInt.asUintN(8 * length, value)
          .toString(16)
          .padStart(2 * length, "0"),
        "hex",
      );
    },
  );
}

/** The types that Parquet stores as a bare 64-bit integer, and that only Arrow's schema names. */
export function arrowOnlyType(field: ArrowField | undefined): Conversion<bigint> | undefined {
  if (field?.typeId === ArrowType.Duration)
    return duration(UNITS[ARROW_TIME_UNITS[field.type?.unit ?? 1] ?? "NANOS"]);
  const period = extensionOf(field, "pandas.period");
  return period && periodOf(String(period.freq));
}

function integers(element: SchemaElement, field: ArrowField | undefined, bits: 32 | 64): Conversion<bigint> {
  const { converted_type: converted, logical_type: logical } = element;
  if (converted === "DATE") return orInfinite(moment("date", DAY), 32n);
  if (logical?.type === "TIME") return timeOfDay(UNITS[logical.unit]);
  if (logical?.type === "TIMESTAMP") {
    const unit = UNITS[logical.unit];
    const finite = logical.isAdjustedToUTC
      ? zonedMoment(unit, field?.type?.timezone)
      : moment("datetime", unit);
    // To pandas, the largest count of nanoseconds is a moment in 2262.
    return field && logical.unit === "NANOS" ? finite : orInfinite(finite, 64n);
  }
  if (converted?.startsWith("UINT"))
    return storedAs(
      INTEGER,
      (stored: bigint) => BigInt.asUintN(bits, stored),
      (value) => BigInt.asIntN(bits, value),
    );
  return decimalOf(element) ?? arrowOnlyType(field) ?? INTEGER;
}

function byteArrays(element: SchemaElement): Conversion<unknown> {
  const { type, converted_type: converted, logical_type: logical } = element;
  const length = type === "FIXED_LEN_BYTE_ARRAY" ? element.type_length : undefined;
  const decimal = decimalOf(element);
  if (decimal) return bigEndian(decimal, length);
  if (length === 12 && converted === "INTERVAL") return INTERVAL;
  if (length === 16 && logical?.type === "UUID") return UUID;
  if (length === 2 && logical?.type === "FLOAT16")
    return storedAs<Uint8Array, number>(
      DOUBLE,
      (bytes) => parseFloat16(bytes) as number,
      (value) => unconvertFloat16(value) as Uint8Array,
    );
  return type === "BYTE_ARRAY" && isString(element) ? STRING : BYTES;
}

export const isString = ({ converted_type }: SchemaElement) =>
  converted_type === "UTF8" || converted_type === "ENUM" || converted_type === "JSON";

/** The stored values are of the element's physical type, as hyparquet decodes it and hyparquet-writer takes it. */
export function conversionOf(element: SchemaElement, field?: ArrowField): Conversion<unknown> {
  switch (element.type) {
    case "BOOLEAN":
      return BOOLEAN;
    case "INT32":
      return storedAs<number, bigint>(integers(element, field, 32), BigInt, Number);
    case "INT64":
      return integers(element, field, 64);
    case "INT96":
      return INT96;
    case "FLOAT":
      return storedAs(DOUBLE, shortestFloat, Math.fround);
    case "DOUBLE":
      return DOUBLE;
    default:
      return byteArrays(element);
  }
}
