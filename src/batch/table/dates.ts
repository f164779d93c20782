// Dates and times as text ("2024-03-09", "2024-03-09 14:05:00.25", "14:05:00"), to and from nanoseconds since 1970.

export const MILLISECOND = 1_000_000n;
export const SECOND = 1000n * MILLISECOND;
export const DAY = 86_400n * SECOND;

export type TimeType = "date" | "datetime" | "time";

export function isTimeType(type: string | undefined): type is TimeType {
  return type === "date" || type === "datetime" || type === "time";
}

/** Throws a RangeError past the year 275760. */
export function formatTime(type: TimeType, nanoseconds: bigint): string {
  const withinSecond = ((nanoseconds % SECOND) + SECOND) % SECOND;
  const iso = new Date(Number((nanoseconds - withinSecond) / MILLISECOND)).toISOString();
  const [date = "", clock = ""] = iso.split("T");
  if (type === "date") return date;
  const fraction = `.${String(withinSecond).padStart(9, "0")}`.replace(/\.?0*$/, "");
  const time = clock.slice(0, "00:00:00".length) + fraction;
  return type === "time" ? time : `${date} ${time}`;
}

/** Reads what `formatTime` writes. A time of day counts from midnight. */
export function parseTime(text: string): bigint {
  const date = /^[+-]?\d+-\d\d-\d\d/.exec(text)?.[0] ?? "1970-01-01";
  const [, clock = "00:00:00", fraction = ""] = /(\d\d:\d\d:\d\d)\.?(\d{0,9})/.exec(text) ?? [];
  return BigInt(Date.parse(`${date}T${clock}Z`)) * MILLISECOND + BigInt(fraction.padEnd(9, "0"));
}

/** Whether the text is a real day, written as YYYY-MM-DD. */
export function isDate(text: string): boolean {
  return /^[12]\d{3}-\d\d-\d\d$/.test(text) && new Date(text).toJSON()?.startsWith(text) === true;
}
