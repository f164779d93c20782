// pandas' periods, such as "2024Q1". One is stored as the count of periods of its frequency since 1970.
import { DAY, formatTime, formatYear, modulo, parseTime, SECOND } from "../table/dates.js";
import { type Conversion, textCell } from "./conversion.js";
import { UNITS } from "./times.js";

const WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
/** 1 January 1970 was a Thursday. */
const DAYS_FROM_SUNDAY = 4n;
const DAYS_FROM_MONDAY = 3n;

function period(format: (ordinal: bigint) => string, fromText: (text: string) => bigint): Conversion<bigint> {
  return { toCell: (ordinal) => textCell(format(ordinal)), fromText };
}

function partOfYear(parts: bigint, suffix: (part: bigint) => string): Conversion<bigint> {
  return period(
    (ordinal) => {
      const part = modulo(ordinal, parts);
      return formatYear(1970n + (ordinal - part) / parts) + suffix(part + 1n);
    },
    (text) => {
      const [, year = 0, part = 1] = /^([+-]?\d+)\D?(\d+)?/.exec(text) ?? [];
      return (BigInt(year) - 1970n) * parts + BigInt(part) - 1n;
    },
  );
}

function week(lastDay: string): Conversion<bigint> {
  const firstDayOfWeekZero = BigInt(WEEKDAYS.indexOf(lastDay)) - DAYS_FROM_SUNDAY - 6n;
  return period(
    (ordinal) =>
      [0n, 6n].map((day) => formatTime("date", (firstDayOfWeekZero + 7n * ordinal + day) * DAY)).join("/"),
    (text) => (parseTime(text) / DAY - firstDayOfWeekZero) / 7n,
  );
}

/** Turns a count of days in weeks of one length into one in weeks of another. */
function inWeeksOf(to: bigint, from: bigint, days: bigint): bigint {
  const weekday = modulo(days + DAYS_FROM_MONDAY, from);
  return ((days + DAYS_FROM_MONDAY - weekday) / from) * to + weekday - DAYS_FROM_MONDAY;
}

const BUSINESS_DAY = period(
  (ordinal) => formatTime("date", inWeeksOf(7n, 5n, ordinal) * DAY),
  (text) => inWeeksOf(5n, 7n, parseTime(text) / DAY),
);

function fixed(unit: bigint): Conversion<bigint> {
  return period(
    (ordinal) => formatTime(unit === DAY ? "date" : "datetime", ordinal * unit),
    (text) => parseTime(text) / unit,
  );
}

/** Each frequency's name since pandas 2.2, and then its name before. */
const FREQUENCIES: [string[], (anchor?: string) => Conversion<bigint>][] = [
  [["Y", "A"], () => partOfYear(1n, () => "")],
  [["Q"], () => partOfYear(4n, (quarter) => `Q${quarter}`)],
  [["M"], () => partOfYear(12n, (month) => `-${String(month).padStart(2, "0")}`)],
  [["W"], (lastDay = "SUN") => week(lastDay)],
  [["B"], () => BUSINESS_DAY],
  [["D"], () => fixed(DAY)],
  [["h", "H"], () => fixed(3600n * SECOND)],
  [["min", "T"], () => fixed(60n * SECOND)],
  [["s", "S"], () => fixed(SECOND)],
  [["ms", "L"], () => fixed(UNITS.MILLIS)],
  [["us", "U"], () => fixed(UNITS.MICROS)],
  [["ns", "N"], () => fixed(UNITS.NANOS)],
];

/** For a frequency such as "M", "Q-DEC" or "15min". A multiple does not change what is counted. */
export function periodOf(frequency: string): Conversion<bigint> | undefined {
  const [name = "", anchor] = frequency.replace(/^\d+/, "").split("-");
  return FREQUENCIES.find(([names]) => names.includes(name))?.[1](anchor);
}
