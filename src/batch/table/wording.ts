// Numbers and lists as a batch's messages and report write them.
import { quote } from "../../protocol/request-check.js";

const MAX_LISTED = 30;

export const count = (value: number) => Math.round(value).toLocaleString("en");
export const rowCount = (rows: number) => `${count(rows)} ${rows === 1 ? "row" : "rows"}`;

/** A share of no rows is NaN, and has no percentage. */
export const percent = (share: number) => (Number.isNaN(share) ? "-" : `${(100 * share).toFixed(1)}%`);

/** Such as "12 (40%)". */
export const countAndShare = (rows: number, total: number) =>
  `${count(rows)} (${Math.round((100 * rows) / total)}%)`;

export function quotedList(names: string[]): string {
  return names.slice(0, MAX_LISTED).map(quote).join(", ") + (names.length > MAX_LISTED ? ", ..." : "");
}
