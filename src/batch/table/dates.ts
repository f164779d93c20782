// Dates and times as text ("2024-03-09", "2024-03-09 14:05:00.25", "14:05:00"), to and from nanoseconds since 1970.

export const MILLISECOND = 1_000_000n;
export const SECOND = 1000n * MILLISECOND;
export const DAY = 86_400n * SECOND;
/** The calendar repeats every 400 years. Counting those apart lifts JavaScript's limit of the year 275760. */
const CYCLE = 146_097n * DAY;

export type TimeType = "date" | "datetime" | "time";

export function isTimeType(type: string | undefined): type is TimeType {
  return type === "date" || type === "datetime" || type === "time";
}

/** Never negative, unlike `%`. */
export const modulo = (value: bigint, divisor: bigint) => ((value % divisor) + divisor) % divisor;

const padded = (value: bigint | number, digits: number) => String(value).padStart(digits, "0");

/** As in ISO 8601, a year outside 0 to 9999 has a sign. */
export function formatYear(year: bigint): string {
  if (year < 0n) return `-${padded(-year, 6)}`;
  return year > 9999n ? `+${padded(year, 6)}` : padded(year, 4);
}

/** Hours, minutes and seconds. It may be negative, or over 24 hours. */
export function formatClock(nanoseconds: bigint): string {
  if (nanoseconds < 0n) return `-${formatClock(-nanoseconds)}`;
  const seconds = nanoseconds / SECOND;
  const fraction = `.${padded(nanoseconds % SECOND, 9)}`.replace(/\.?0*$/, "");
  return (
    [seconds / 3600n, (seconds / 60n) % 60n, seconds % 60n].map((part) => padded(part, 2)).join(":") +
    fraction
  );
}

/** Reads the first clock in a text, whose seconds may be left out. With none, it gives zero. */
export function parseClock(text: string): bigint {
  const [, minus, hours = 0, minutes = 0, seconds = 0, fraction = ""] =
    /(-)?(\d+):(\d\d)(?::(\d\d))?\.?(\d{0,9})/.exec(text) ?? [];
  const whole = 3600n * BigInt(hours) + 60n * BigInt(minutes) + BigInt(seconds);
  return (minus ? -1n : 1n) * (whole * SECOND + BigInt(fraction.padEnd(9, "0")));
}

export function formatTime(type: TimeType, nanoseconds: bigint): string {
  if (type === "time") return formatClock(modulo(nanoseconds, DAY));
  const withinCycle = modulo(nanoseconds, CYCLE);
  const iso = new Date(Number(withinCycle / MILLISECOND)).toISOString();
  const year = BigInt(iso.slice(0, 4)) + 400n * ((nanoseconds - withinCycle) / CYCLE);
  const date = formatYear(year) + iso.slice(4, 10);
  return type === "date" ? date : `${date} ${formatTime("time", nanoseconds)}`;
}

/** Reads what `formatTime` writes, and any offset from UTC after it. A time of day counts from midnight. */
export function parseTime(text: string): bigint {
  const [, year = 1970, month = 1, day = 1] = /^([+-]?\d+)-(\d\d)-(\d\d)/.exec(text) ?? [];
  const withinCycle = modulo(BigInt(year), 400n);
  const midnight = BigInt(Date.UTC(2000 + Number(withinCycle), Number(month) - 1, Number(day))) * MILLISECOND;
  const cycles = (BigInt(year) - withinCycle - 2000n) / 400n;
  const offset = /:[\d.]+([+-][\d:]+)$/.exec(text)?.[1];
  return cycles * CYCLE + midnight + parseClock(text) - (offset ? parseClock(offset) : 0n);
}

/** Whether the text is a real day, written as YYYY-MM-DD. */
export function isDate(text: string): boolean {
  return /^[12]\d{3}-\d\d-\d\d$/.test(text) && new Date(text).toJSON()?.startsWith(text) === true;
}
