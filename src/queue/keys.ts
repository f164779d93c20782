// The names of everything that Plateau keeps in Redis.
import { PlateauError } from "../protocol/errors.js";
import { DEFAULT_OWNER } from "../protocol/job.js";

/** Also BullMQ's prefix. The braces are a hash tag, which keeps every key in one cluster slot. */
export const PREFIX = "{plateau}";

/** Stored as `v` in every record and queue entry. */
export const FORMAT_VERSION = 1;

/** Of the keys as a whole, stored as `format`. migration.ts says what has changed. */
export const REDIS_FORMAT_VERSION = 2;

/** BullMQ's priorities are strict, so each kind of work has its own queue. "chunks" holds groups of batch rows. */
export const QUEUE_KINDS = ["jobs", "chunks", "control"] as const;
export type QueueKind = (typeof QUEUE_KINDS)[number];

export function key(...parts: string[]): string {
  return [PREFIX, ...parts].join(":");
}

/** The name of the default owner's queue, and of the directory. Queue names cannot hold a colon, and model names can. */
export function queueName(kind: QueueKind, model: string): string {
  return `${kind}.${encodeURIComponent(model)}`;
}

export function ownerQueueName(name: string, owner: string): string {
  return owner === DEFAULT_OWNER ? name : `${name}/${owner}`;
}

export const OWNER_QUEUE_LUA = `
local DEFAULT_OWNER = "${DEFAULT_OWNER}"
local function owner_queue(name, owner) return owner == DEFAULT_OWNER and name or name .. "/" .. owner end
`;

export interface QueueAddress {
  prefix: string;
  name: string;
}

/** Stands for the queues of all owners. */
export function internalQueue(kind: QueueKind, model: string) {
  return { prefix: PREFIX, name: queueName(kind, model) };
}

export function checkVersion(what: string, version: unknown, expected = FORMAT_VERSION): void {
  if (String(version) === String(expected)) return;
  throw new PlateauError(
    500,
    "unknown_format",
    `${what} has format version ${String(version).slice(0, 20)}, and this release reads version ${expected}. Run the release that wrote it.`,
  );
}
