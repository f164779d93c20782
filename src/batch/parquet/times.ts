// Parquet's dates, times and spans of time as cells. One that a workbook could not hold as a date is a cell of text.
import {
  DAY,
  formatClock,
  formatTime,
  MILLISECOND,
  modulo,
  parseClock,
  parseTime,
  SECOND,
} from "../table/dates.js";
import { type Conversion, textCell } from "./conversion.js";

/** In nanoseconds. */
export const UNITS = { SECONDS: SECOND, MILLIS: MILLISECOND, MICROS: 1000n, NANOS: 1n };

const JULIAN_DAY_OF_1970 = 2_440_588n;
/** The moments whose offset from UTC can be looked up. */
const MAX_DATE_MILLISECONDS = 8.64e15;

export function moment(type: "date" | "datetime", unit: bigint): Conversion<bigint> {
  return {
    toCell(count) {
      const text = formatTime(type, count * unit);
      return { type: /^\d/.test(text) ? type : "text", text };
    },
    fromText: (text) => parseTime(text) / unit,
  };
}

/** Returns a function that gives a moment's offset, such as "+02:00". Nothing for UTC, or a zone that is not known. */
function offsetsOf(zone: string): ((nanoseconds: bigint) => string | undefined) | undefined {
  if (zone === "UTC") return undefined;
  if (/^[+-]\d\d:\d\d$/.test(zone)) return () => zone;
  try {
    const format = new Intl.DateTimeFormat("en", { timeZone: zone, timeZoneName: "longOffset" });
    return (nanoseconds) => {
      const milliseconds = Number((nanoseconds - modulo(nanoseconds, MILLISECOND)) / MILLISECOND);
      if (Math.abs(milliseconds) > MAX_DATE_MILLISECONDS) return undefined;
      return /[+-][\d:]+$/.exec(format.format(milliseconds))?.[0] ?? "+00:00";
    };
  } catch {
    return undefined;
  }
}

/** An instant, on the clock of its zone: "2024-03-31 03:00:00+02:00". */
export function zonedMoment(unit: bigint, zone = "UTC"): Conversion<bigint> {
  const offsetAt = offsetsOf(zone);
  return {
    ...moment("datetime", unit),
    toCell(count) {
      const offset = offsetAt?.(count * unit) ?? "Z";
      return textCell(formatTime("datetime", count * unit + parseClock(offset)) + offset);
    },
  };
}

/** DuckDB stores its infinite dates and timestamps as the largest integer, and the negative of that. */
export function orInfinite(finite: Conversion<bigint>, bits: 32n | 64n): Conversion<bigint> {
  const largest = 2n ** (bits - 1n) - 1n;
  return {
    toCell(count) {
      if (count !== largest && count !== -largest) return finite.toCell(count);
      return textCell(count > 0n ? "infinity" : "-infinity");
    },
    fromText: (text) =>
      text === "infinity" ? largest : text === "-infinity" ? -largest : finite.fromText(text),
  };
}

/** SQL's times of day include 24:00:00. */
export function timeOfDay(unit: bigint): Conversion<bigint> {
  return {
    toCell: (count) => ({
      type: count >= 0n && count * unit < DAY ? "time" : "text",
      text: formatClock(count * unit),
    }),
    fromText: (text) => parseClock(text) / unit,
  };
}

/** As PostgreSQL shows an interval: "1 year 2 months 3 days 04:05:06". Each part has its own sign. */
function formatSpan(months: bigint, days: bigint, nanoseconds: bigint): string {
  const parts = Object.entries({ year: months / 12n, month: months % 12n, day: days })
    .filter(([, count]) => count !== 0n)
    .map(([unit, count]) => `${count} ${unit}${count === 1n || count === -1n ? "" : "s"}`);
  if (nanoseconds !== 0n || parts.length === 0) parts.push(formatClock(nanoseconds));
  return parts.join(" ");
}

const countOf = (unit: string, span: string) => BigInt(new RegExp(`(-?\\d+) ${unit}`).exec(span)?.[1] ?? 0);

export function duration(unit: bigint): Conversion<bigint> {
  return {
    toCell: (count) => textCell(formatSpan(0n, (count * unit) / DAY, (count * unit) % DAY)),
    fromText: (text) => (countOf("day", text) * DAY + parseClock(text)) / unit,
  };
}

/** Months, days and milliseconds, in 32 bits each. */
export const INTERVAL: Conversion<Uint8Array> = {
  toCell(stored) {
    const part = (at: number) => BigInt(Buffer.from(stored).readUInt32LE(4 * at));
    return textCell(formatSpan(part(0), part(1), part(2) * MILLISECOND));
  },
  fromText(text) {
    const months = 12n * countOf("year", text) + countOf("month", text);
    const parts = [months, countOf("day", text), parseClock(text) / MILLISECOND];
    return new Uint8Array(Uint32Array.from(parts, Number).buffer);
  },
};

/** Spark's timestamp: a Julian day, above 64 bits of nanoseconds within it. No 64-bit type has its range. */
export const INT96: Conversion<bigint> = {
  toCell: (stored) =>
    moment("datetime", 1n).toCell(((stored >> 64n) - JULIAN_DAY_OF_1970) * DAY + BigInt.asUintN(64, stored)),
  fromText(text) {
    const nanoseconds = parseTime(text);
    const withinDay = modulo(nanoseconds, DAY);
    return (((nanoseconds - withinDay) / DAY + JULIAN_DAY_OF_1970) << 64n) | withinDay;
  },
};
