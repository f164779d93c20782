// A workbook stores dates, and codes with leading zeros, as numbers. Only a cell's number format tells them apart.
import { format as formatNumber, getFormatDateInfo } from "numfmt";
import type { TypedCell } from "../table/cell.js";
import { DAY, formatTime, MILLISECOND, parseTime, type TimeType } from "../table/dates.js";

const DAY_MS = Number(DAY / MILLISECOND);
/** The serial number of 1970-01-01, in each of the two systems. */
const EPOCH = { from1900: 25_569, from1904: 24_107 };
/** 1900-03-01. Before it the numbers are off by one, as Excel counts a 29 February 1900. */
const FIRST_SOUND_SERIAL = 61;
/** 10000-01-01. */
const END_SERIAL = 2_958_466;

const ids = (first: number, last: number) => Array.from({ length: last - first + 1 }, (_, at) => first + at);
/** Codes of the same kind as the built-in formats of dates and times (ECMA-376, 18.8.30), which vary by locale. */
const BUILT_IN = new Map<number | string, string>([
  ...[...ids(14, 17), ...ids(27, 31), 36, ...ids(50, 58)].map((id) => [id, "yyyy-mm-dd"] as const),
  ...[...ids(18, 21), ...ids(32, 35), 45, 47].map((id) => [id, "hh:mm:ss"] as const),
  [22, "yyyy-mm-dd hh:mm"],
  [46, "[h]:mm:ss"],
]);

/** Such as 00000 for a postcode, or 000-00-0000. */
const ZERO_PADDED = /^0[-0\\ ]+$/;
const DURATION = /\[(h+|m+|s+)\]/i;

function timeCell(serial: number, shown: TimeType, is1904: boolean): TypedCell {
  const epoch = is1904 ? EPOCH.from1904 : EPOCH.from1900 - Number(serial < FIRST_SOUND_SERIAL - 1);
  const nanoseconds = BigInt(Math.round((serial - epoch) * DAY_MS)) * MILLISECOND;
  // A format may hide a part of the value. That part is kept.
  const hidesSome = shown === "time" ? serial >= 1 : nanoseconds % DAY !== 0n;
  const type = hidesSome ? "datetime" : shown;
  return { type, text: formatTime(type, nanoseconds) };
}

/** Returns a function that makes a cell of a stored number which has this format. */
export function numberReader(format: number | string, is1904: boolean): (stored: string) => TypedCell {
  const code = BUILT_IN.get(format) ?? (typeof format === "string" ? format : "General");
  const isShownAsText = ZERO_PADDED.test(code) || DURATION.test(code);
  const { type: shown } = getFormatDateInfo(code);
  return (stored) => {
    const value = Number(stored);
    if (!Number.isFinite(value)) return { type: "text", text: stored };
    // The digits themselves, since some programs write more of them than a double holds.
    const digits = /^-?\d+$/.test(stored) ? String(BigInt(stored)) : undefined;
    const isInteger = digits !== undefined || Number.isSafeInteger(value);
    if (isShownAsText && (shown !== "none" || Number.isSafeInteger(value)))
      return { type: "text", text: formatNumber(code, value, { throws: false, nbsp: false }) };
    const cell: TypedCell =
      shown !== "none" && value >= 0 && value < END_SERIAL
        ? timeCell(value, shown, is1904)
        : { type: isInteger ? "integer" : "number", text: digits ?? String(value) };
    return format === 0 ? cell : { ...cell, format };
  };
}

/** Nothing for a moment that a workbook cannot hold: it has no time zones, no early dates, and only milliseconds. */
export function serialOf(type: TimeType, text: string): number | undefined {
  const nanoseconds = parseTime(text);
  if (text.endsWith("Z") || nanoseconds % MILLISECOND !== 0n) return undefined;
  const days = Number(nanoseconds / MILLISECOND) / DAY_MS;
  if (type === "time") return days;
  const serial = days + EPOCH.from1900;
  return serial >= FIRST_SOUND_SERIAL && serial < END_SERIAL ? serial : undefined;
}
