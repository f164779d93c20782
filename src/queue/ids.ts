// Identifiers that sort by time, cannot be guessed, and are safe in a Redis key.
import { randomUUID } from "node:crypto";

let lastTick = 0;

export function newId(prefix: string): string {
  // A thousand ticks a millisecond keep the ids of one process in order.
  lastTick = Math.max(lastTick + 1, Date.now() * 1000);
  const random = randomUUID().replaceAll("-", "");
  return `${prefix}_${lastTick.toString(16).padStart(14, "0")}${random.slice(0, 6)}${random.slice(20)}`;
}

/** Ids arrive in URLs and queue entries, and must not be able to name another key. */
export function isId(prefix: string, text: unknown): text is string {
  return (
    typeof text === "string" &&
    text.startsWith(`${prefix}_`) &&
    /^[0-9a-f]{32}$/.test(text.slice(prefix.length + 1))
  );
}
