// A workbook stores a date as a serial number: the days since the start of 1900, with the time of day as a fraction.
import { DAY, formatTime, MILLISECOND, parseTime, type TimeType } from "../table/dates.js";

const DAY_MS = Number(DAY / MILLISECOND);
/** 1970-01-01. */
const UNIX_EPOCH_SERIAL = 25_569;
/** 1900-03-01. Before it the numbers are off by one, as Excel counts a 29 February 1900. */
const FIRST_SOUND_SERIAL = 61;
/** 10000-01-01. */
export const END_SERIAL = 2_958_466;
/** Workbooks from an old Mac count from 1904. */
export const DAYS_TO_1904 = 1462;

const ISO_DATE = /^(\d{4}-\d\d-\d\d)?[T ]?(?:(\d\d:\d\d)(?::(\d\d(?:\.\d+)?))?)?Z?$/;

type TimeCell = { type: TimeType; text: string };

const cellAt = (type: TimeType, ms: number): TimeCell => ({
  type,
  text: formatTime(type, BigInt(ms) * MILLISECOND),
});

/** `shown` is what the cell's format shows. A part of the value that it hides is kept. */
export function cellOfSerial(serial: number, shown: TimeType): TimeCell {
  const epoch = UNIX_EPOCH_SERIAL - Number(serial < FIRST_SOUND_SERIAL - 1);
  const ms = Math.round((serial - epoch) * DAY_MS);
  const hidesSome = shown === "time" ? serial >= 1 : ms % DAY_MS !== 0;
  return cellAt(hidesSome ? "datetime" : shown, ms);
}

/** Nothing for what a serial number cannot stand for, such as a time with an offset. */
export function cellOfIsoDate(stored: string, isShownAsDate: boolean): TimeCell | undefined {
  const [, day, clock, seconds = 0] = ISO_DATE.exec(stored) ?? [];
  const ms = Date.parse(`${day ?? "1970-01-01"}T${clock ?? "00:00"}Z`) + Math.round(1000 * Number(seconds));
  if (!(day || clock) || Number.isNaN(ms)) return undefined;
  const isDate = !clock || (isShownAsDate && ms % DAY_MS === 0);
  return cellAt(!day ? "time" : isDate ? "date" : "datetime", ms);
}

/** Nothing for a moment that a workbook cannot hold: it has no early dates, and only milliseconds. */
export function serialOf(type: TimeType, text: string): number | undefined {
  const nanoseconds = parseTime(text);
  if (nanoseconds % MILLISECOND !== 0n) return undefined;
  const days = Number(nanoseconds / MILLISECOND) / DAY_MS;
  if (type === "time") return days;
  const serial = days + UNIX_EPOCH_SERIAL;
  return serial >= FIRST_SOUND_SERIAL && serial < END_SERIAL ? serial : undefined;
}
