// A BullMQ Worker that is driven by hand, with the parts of its own loop that this would otherwise skip.

import {
  defaultRepeatStrategy,
  type Job,
  type JobJson,
  type RedisQueueBackend,
  type RepeatOptions,
  Worker,
} from "bullmq";
import type { Redis } from "ioredis";
import { DEFAULT_OWNER } from "../../protocol/job.js";
import { parseJsonOr } from "../../protocol/json.js";
import type { Keeper } from "../affinity.js";
import type { QueueAddress } from "../keys.js";
import { defineScript } from "../script.js";

/** An item of a BullMQ queue. */
export type Entry = Job<unknown> & {
  /** All entries of an application's queue are the default owner's. */
  owner: string;
  /** The size of its data as JSON. */
  dataBytes: number;
  /** Set on a run of a job scheduler, or of BullMQ 5's `repeat`. */
  schedulerId: string | undefined;
};

/** The owners whose look-ahead is full. The worker takes another of their entries only if it is sooner than this priority. */
export type Cutoffs = ReadonlyMap<string, number>;

/** What only the worker of a queue of jobs can say. Each is asked just before an owner's turn. */
export interface Taker {
  /** So that a conversation's turn finds the worker that keeps its prefix. */
  keeper(): Keeper;
  /** How many of the owner's entries the worker has room for. */
  roomFor(owner: string): number;
}

export const NO_CUTOFFS: Cutoffs = new Map();

export function isWanted(cutoffs: Cutoffs, owner: string, priority: number): boolean {
  return priority < (cutoffs.get(owner) ?? Number.POSITIVE_INFINITY);
}

/**
 * The workers of a queue share one `stalled-check` key, and none looks for lapsed locks until it expires. So the
 * interval must not follow --lock-duration: one worker with a long lock would delay every other's recovery.
 */
export const STALLED_CHECK_MS = 1000;
/** So that the key has expired by the next check. */
const STALLED_KEY_MS = 0.9 * STALLED_CHECK_MS;

const readHeadPriority = defineScript<number | null>(`
local id = redis.call("LINDEX", args.keys .. "wait", -1) or redis.call("ZRANGE", args.keys .. "prioritized", 0, 0)[1]
return id and (tonumber(redis.call("HGET", args.keys .. id, "priority")) or 0)
`);

const capExpiry = defineScript(`
if redis.call("PTTL", args.key) > tonumber(args.ms) then redis.call("PEXPIRE", args.key, args.ms) end
`);

const wake = defineScript(`redis.call("ZADD", args.marker, 0, "0")`);

const wakeIfLimited = defineScript(`
if redis.call("HEXISTS", args.meta, "concurrency") == 1 then redis.call("ZADD", args.marker, 0, "0") end
`);

/** BullMQ 5 takes `utc: true` beside a cron pattern. BullMQ 6 would ignore it, and use this machine's time zone. */
function repeatStrategy(afterMs: number, options: RepeatOptions & { utc?: boolean }): number | undefined {
  return defaultRepeatStrategy(afterMs, options.utc ? { ...options, tz: "UTC" } : options);
}

/** BullMQ gives undefined for each call that found no entry. */
export const entriesAmong = (jobs: (Job | undefined)[]) => jobs.filter(Boolean) as Entry[];

export class EntrySource extends Worker<unknown> {
  constructor(
    readonly redis: Redis,
    { prefix, name }: QueueAddress,
    lockMs: number,
    backendOf?: (name: string) => RedisQueueBackend,
  ) {
    const options = {
      connection: redis,
      prefix,
      lockDuration: lockMs,
      stalledInterval: STALLED_KEY_MS,
      // BullMQ would fail every entry that was held beside the guilty one (src/worker/task.ts).
      maxStalledCount: Number.MAX_SAFE_INTEGER,
      runRetryDelay: 500,
      // An application may lift its rate limit early, and by default BullMQ would not look again for 30 s.
      maximumRateLimitDelay: 1000,
      skipVersionCheck: true,
      // A custom backoff is a function in the application's own worker, which we cannot call. -1 means no retry.
      settings: { backoffStrategy: () => -1, repeatStrategy },
    };
    super(name, null, options, backendOf as NonNullable<typeof backendOf>);
    this.#allowShortWaits().catch((error) => this.emit("error", error));
  }

  /**
   * With no version check, BullMQ assumes Redis 5 and waits only for whole seconds. A delayed entry would start up to a
   * second late, and a faster schedule would skip runs. `checkRedis` has made sure of Redis 6.2.
   */
  async #allowShortWaits(): Promise<void> {
    await this.waitUntilReady();
    const { blockingConnection } = this.backend;
    if (blockingConnection) blockingConnection.capabilities.canDoubleTimeout = true;
  }

  /**
   * With no cutoffs it waits a while for an entry. With any, it returns at once: waiting would use up the wake-up of an
   * idle worker, for an entry that this one may not want.
   */
  async next(token: string, cutoffs: Cutoffs, _taker?: Taker): Promise<Entry[]> {
    // Under the queue's rate limit, `getNextJob` returns at once, so a loop over it would spin.
    // biome-ignore lint/complexity/useLiteralKeys: the method is private, and bullmq's version is pinned.
    await this["waitForRateLimit"]();
    if (cutoffs.size === 0) return entriesAmong([await this.getNextJob(token)]);
    const priority = await readHeadPriority(this.redis, { keys: this.toKey("") });
    if (priority === null || !isWanted(cutoffs, DEFAULT_OWNER, priority)) return [];
    // If another worker has just taken that entry, this one gets the next, and holds one more than it meant to.
    return entriesAmong([await this.moveToActive(token)]);
  }

  /**
   * Adds the run that follows this one, if the entry repeats. Throws if it cannot, so that the schedule does not end in
   * silence. A second call for one entry adds nothing.
   */
  async scheduleNextRun({ id, name, opts, schedulerId }: Entry): Promise<void> {
    if (schedulerId === undefined) return;
    if ((await this.redis.zscore(this.toKey("repeat"), schedulerId)) === null) return;
    if (!id?.startsWith(`repeat:${schedulerId}:`))
      throw new Error("its repeat key is in a form that BullMQ 6 has dropped");
    const { repeat = {} } = opts as { repeat?: RepeatOptions };
    const scheduler = await this.jobScheduler;
    // The script reads the data from Redis, so none is passed.
    await scheduler.upsertJobScheduler(schedulerId, repeat, name, null, opts, {
      override: false,
      producerId: id,
    });
  }

  /** Takes back the entries of dead workers. A stock BullMQ worker may have set the shared key for much longer. */
  async recoverStalled(): Promise<void> {
    await capExpiry(this.redis, { key: this.toKey("stalled-check"), ms: STALLED_KEY_MS });
    await this.backend.moveStalledJobsToWait();
  }

  /** Idle workers block on the marker key. BullMQ does not set it when it takes back an entry with a priority. */
  async afterReturn(_entry: Entry, delayMs: number): Promise<void> {
    if (delayMs === 0) await wake(this.redis, { marker: this.toKey("marker") });
  }

  /** BullMQ does not set the marker when an entry's end makes room under the queue's global concurrency. */
  async afterEnd(_entry: Entry): Promise<void> {
    await wakeIfLimited(this.redis, { meta: this.toKey("meta"), marker: this.toKey("marker") });
  }

  /** Data that is not JSON reads as undefined. BullMQ would throw, and the entry would stall again and again. */
  protected override createJob(json: JobJson, id: string): Entry {
    const entry = super.createJob({ ...json, data: "null" }, id);
    entry.data = parseJsonOr(json.data, undefined);
    // Without the key, BullMQ leaves the next run to `scheduleNextRun`. Its own attempt drops the entry on any error.
    const schedule = { schedulerId: entry.repeatJobKey, repeatJobKey: undefined };
    return Object.assign(entry, schedule, {
      owner: DEFAULT_OWNER,
      dataBytes: Buffer.byteLength(json.data ?? ""),
    });
  }
}
