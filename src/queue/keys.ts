// The names of everything that Plateau keeps in Redis.
import { PlateauError } from "../protocol/errors.js";

/** Also BullMQ's prefix. The braces are a hash tag, which keeps every key in one cluster slot. */
export const PREFIX = "{plateau}";

/** Stored as `v` in every record and queue entry. */
export const FORMAT_VERSION = 1;

/** BullMQ's priorities are strict, so each kind of work has its own queue. "chunks" holds groups of batch rows. */
export const QUEUE_KINDS = ["jobs", "chunks", "control"] as const;
export type QueueKind = (typeof QUEUE_KINDS)[number];

export function key(...parts: string[]): string {
  return [PREFIX, ...parts].join(":");
}

/** Queue names cannot hold a colon, and model names can. */
export function queueName(kind: QueueKind, model: string): string {
  return `${kind}.${encodeURIComponent(model)}`;
}

export function internalQueue(kind: QueueKind, model: string) {
  return { prefix: PREFIX, name: queueName(kind, model), hasLanes: kind !== "control" };
}

export function checkVersion(what: string, version: unknown): void {
  if (String(version) === String(FORMAT_VERSION)) return;
  throw new PlateauError(
    500,
    "unknown_format",
    `${what} has format version ${String(version).slice(0, 20)}, and this release reads version ${FORMAT_VERSION}. Run the release that wrote it.`,
  );
}
