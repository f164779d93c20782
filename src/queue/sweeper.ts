// What must happen to jobs even when no worker touches them: timeouts, the end of retention, and the repair of a
// job whose queue entry is missing. Each step is atomic and takes its times from the job, so any process may sweep.
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import { enqueue } from "./intake.js";
import { defineJobScript } from "./job-lua.js";
import { type Row, recordOf } from "./job-record.js";
import { clearAway } from "./jobs.js";
import type { Queues } from "./queues.js";
import { asOutage } from "./redis.js";

/** Redis serves nobody else while a script runs. */
const JOBS_PER_STEP = 100;

/** Until then, its submitter is probably about to add the entry. */
const ORPHAN_AGE_MS = 2000;

const endDue = defineJobScript(`
local function due(index) return redis.call("ZRANGEBYSCORE", key(index), 0, now_ms(), "LIMIT", 0, ${JOBS_PER_STEP}) end
local late, ended = due("deadlines"), {}
for _, id in ipairs(late) do
  local status, asked = read(id, "status", "stop")
  if not status then
    redis.call("ZREM", key("deadlines"), id)
  elseif asked then
    finish_alone(id, asked)
    table.insert(ended, row(id))
  elseif stop(id, "expired") then
    table.insert(ended, row(id))
  end
end
local old = due("retained")
for _, id in ipairs(old) do erase(id) end
return {ended, math.max(#late, #old)}
`);

const findOrphans = defineJobScript(`
local ids = redis.call("ZRANGE", key("deadlines"), ARGV[1], ARGV[1] + ${JOBS_PER_STEP - 1})
local orphans, cutoff = {}, now_ms() - ${ORPHAN_AGE_MS}
for _, id in ipairs(ids) do
  local queue, created = read(id, "queue", "created")
  if queue and tonumber(created) < cutoff and redis.call("EXISTS", key(queue, id)) == 0 then
    table.insert(orphans, row(id))
  end
end
return {orphans, #ids}
`);

export class Sweeper {
  readonly #closed = new AbortController();
  #checked = 0;

  constructor(
    private readonly redis: Redis,
    private readonly queues: Queues,
    private readonly log: Logger,
  ) {}

  async sweep(): Promise<void> {
    for (let count = JOBS_PER_STEP; count === JOBS_PER_STEP; ) {
      const [ended, handled] = (await endDue(this.redis)) as [Row[], number];
      await Promise.all(ended.map((row) => clearAway(this.queues, recordOf(row))));
      count = handled;
    }
    // Each sweep looks at the next few unfinished jobs, and starts over at the end.
    const [orphans, seen] = (await findOrphans(this.redis, this.#checked)) as [Row[], number];
    this.#checked = seen === JOBS_PER_STEP ? this.#checked + seen : 0;
    await Promise.all(orphans.map((row) => enqueue(this.queues, recordOf(row))));
  }

  /** Resolves after `close`. */
  async repeat(intervalMs: number): Promise<void> {
    const { signal } = this.#closed;
    while (!signal.aborted) {
      await this.sweep().catch((error) => {
        if (!asOutage(error) && !signal.aborted) this.log.error(`The sweep failed: ${messageOf(error)}`);
      });
      await sleep(intervalMs, null, { signal }).catch(() => {});
    }
  }

  close(): void {
    this.#closed.abort();
  }
}
