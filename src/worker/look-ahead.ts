// Which entries a worker takes beside those that it holds. Each owner has a look-ahead of its own, so the engine always
// has a job of every owner to choose from. Work of a later priority does not count against a sooner entry.

import type { Cutoffs } from "../queue/consumer/entry-source.js";
import type { HeldEntry } from "../queue/consumer/held-entry.js";

/** More owners than this share as many look-aheads, since what one worker holds no other can run. */
const WHOLE_LOOK_AHEADS = 4;
/** The rest is for other owners, and for sooner entries. */
const OWNERS_SHARE_OF_BYTES = 3 / 4;
/** What a job or a row counts for beside its text, so that a bound in bytes also bounds many short ones. */
export const ITEM_BYTES = 512;

export interface LookAhead {
  /** For each owner, as `countOf` counts them. */
  items: number;
  /** For all owners together. */
  bytes: number;
}

type Held = Pick<HeldEntry, "owner" | "bytes" | "waiting"> & { entry: { priority: number } };

const bytesOf = (held: Held[]) => held.reduce((sum, { bytes }) => sum + bytes, 0);
const itemsForEach = (owners: number, most: LookAhead) =>
  most.items * Math.min(1, WHOLE_LOOK_AHEADS / owners);

/** How many of the owner's jobs fit at once. A job's size is known only once it is claimed, so each counts as `largestBytes`. */
export function roomFor(owner: string, held: Held[], most: LookAhead, largestBytes: number): number {
  const owners = new Set(held.map((each) => each.owner)).add(owner);
  const waiting = held.filter((each) => each.owner === owner && each.waiting);
  const freeBytes = OWNERS_SHARE_OF_BYTES * most.bytes - bytesOf(held);
  return Math.ceil(Math.min(itemsForEach(owners.size, most) - waiting.length, freeBytes / largestBytes));
}

export function cutoffsBeside<Entry extends Held>(
  held: Entry[],
  most: LookAhead,
  countOf: (entry: Entry) => number = ({ waiting }) => Number(waiting),
): Cutoffs | undefined {
  if (bytesOf(held) >= most.bytes) return undefined;
  const owners = new Map(held.map(({ owner }) => [owner, { items: 0, bytes: 0 }]));
  const mostItems = itemsForEach(owners.size, most);
  const cutoffs = new Map<string, number>();
  for (const each of held.toSorted((a, b) => a.entry.priority - b.entry.priority)) {
    const sum = owners.get(each.owner);
    if (!sum || cutoffs.has(each.owner)) continue;
    sum.items += countOf(each);
    sum.bytes += each.bytes;
    if (sum.items >= mostItems || sum.bytes >= OWNERS_SHARE_OF_BYTES * most.bytes)
      cutoffs.set(each.owner, each.entry.priority);
  }
  return cutoffs;
}
