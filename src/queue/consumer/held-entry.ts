// A queue entry whose lock this worker holds. A handler ends with one of `complete`, `fail`, `handBack` and
// `postpone`. Each of those rejects if the lock has lapsed, and the entry is then another worker's.

import { defineScript } from "../script.js";
import type { Consumer } from "./consumer.js";
import type { Entry, EntrySource } from "./entry-source.js";

/** An entry is postponed for a tenth of its age, within these bounds, so one that waits long is looked at seldom. */
const POSTPONE_MS = { least: 100, most: 5000 };

// Notes on an entry's items are fields of BullMQ's hash of the entry, so they end with it.
export const ONLY_IF_LOCKED = `if redis.call("GET", args.entry .. ":lock") ~= args.token then return false end`;

// BullMQ counts an entry's stalls in "stc". If that rose since the item last started alone, that run lost its worker.
const startAlone = defineScript<number | null>(`${ONLY_IF_LOCKED}
local stalls, stalls_then, losses = unpack(redis.call("HMGET", args.entry, "stc", args.field .. ":stc", args.field))
losses = tonumber(losses or 0)
if stalls_then and stalls_then ~= stalls then losses = losses + 1 end
redis.call("HSET", args.entry, args.field .. ":stc", stalls, args.field, losses)
return losses
`);

const noteRefusal = defineScript<string | null>(`${ONLY_IF_LOCKED}
local shapes = cjson.decode(redis.call("HGET", args.entry, args.field) or "{}")
shapes[args.shape] = true
redis.call("HSET", args.entry, args.field, cjson.encode(shapes))
return cjson.encode(shapes)
`);

export class HeldEntry {
  readonly #stop = new AbortController();
  /** Aborts when the lock is lost, at the drain's deadline, and at the start of a drain if it is still waiting. */
  readonly signal: AbortSignal = this.#stop.signal;
  /** True until `start`. A consumer holds only a few entries that wait. */
  waiting = true;
  /** The request bytes that it counts for. A handler adds those that it reads from elsewhere. */
  bytes: number;
  readonly owner: string;

  constructor(
    readonly entry: Entry,
    readonly token: string,
    readonly consumer: Pick<Consumer, "draining" | "wake" | "pause">,
    private readonly source: EntrySource,
  ) {
    this.bytes = entry.dataBytes;
    this.owner = entry.owner;
  }

  /** How many workers have died or stalled while they held it. */
  get lostWorkers(): number {
    return this.entry.stalledCounter;
  }

  /** Notes that one of its items starts to run alone. Gives how many such runs have lost their worker. */
  async startAlone(item: string): Promise<number> {
    return (await startAlone(this.source.redis, { ...this.lock, field: `plateau:losses:${item}` })) ?? 0;
  }

  /** Notes that a worker of this shape cannot run the item. Gives every shape that cannot. */
  async noteRefusal(item: string, shape: string): Promise<string[]> {
    const shapes = await noteRefusal(this.source.redis, {
      ...this.lock,
      field: `plateau:refused:${item}`,
      shape,
    });
    return Object.keys(JSON.parse(shapes ?? "{}"));
  }

  start(): void {
    this.waiting = false;
    this.consumer.wake();
  }

  stop(): void {
    this.#stop.abort();
  }

  /** BullMQ copies the return value into the queue's events stream too. */
  async complete(returnValue: unknown = null): Promise<void> {
    await this.entry.moveToCompleted(returnValue, this.token, false);
  }

  /** BullMQ tries it again if it has attempts left, unless this is an UnrecoverableError. */
  async fail(error: Error): Promise<void> {
    await this.entry.moveToFailed(error, this.token, false);
  }

  /** It keeps its place in the queue, and uses up no attempt. */
  async handBack(): Promise<void> {
    await this.entry.moveToWait(this.token);
    await this.source.afterReturn(this.entry, 0);
  }

  /** Leaves it to other workers for a while, so that this one can take the entries behind it. It uses up no attempt. */
  async postpone(): Promise<void> {
    const now = Date.now();
    const { least, most } = POSTPONE_MS;
    const delayMs = Math.min(most, Math.max(least, Math.round((now - this.entry.timestamp) / 10)));
    await this.entry.moveToDelayed(now + delayMs, this.token);
    await this.source.afterReturn(this.entry, delayMs);
  }

  /** The arguments of ONLY_IF_LOCKED. */
  get lock() {
    return { entry: `${this.entry.queueQualifiedName}:${this.entry.id}`, token: this.token };
  }
}
