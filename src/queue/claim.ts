// A worker's hold on one job. Every write carries the claim's token, and does nothing once a later claim has
// replaced it, so an attempt that has gone stale can change nothing. Each may be sent twice without harm.
import type { Redis } from "ioredis";
import { PlateauError } from "../protocol/errors.js";
import type { Outcome } from "../runner/runner.js";
import { defineJobScript, failureJson } from "./job-lua.js";
import { type JobRecord, type Row, recordOf } from "./job-record.js";
import { traceEnd } from "./jobs.js";
import { key } from "./keys.js";

/** A job that outlives this many workers may be what kills them. */
export const MOST_LOST_WORKERS = 5;

const WORKER_LOST = new PlateauError(
  500,
  "worker_lost",
  `${MOST_LOST_WORKERS} workers died or stalled while they held this job, so it was not tried again.`,
);

const take = defineJobScript(`
local id, token = ARGV[1], ARGV[2]
local status, finished, holder, asked = read(id, "status", "finished", "holder", "stop")
if finished or not status then return {"gone"} end
if not holds_lock(id, token) then return {"lost"} end
if holder ~= token then
  local late = tonumber(redis.call("ZSCORE", key("deadlines"), id)) <= now_ms()
  if asked or late then
    finish_alone(id, asked or "expired")
    return {"ended", row(id)}
  end
  if holder and redis.call("HINCRBY", key("job", id), "lost_workers", 1) >= ${MOST_LOST_WORKERS} then
    finish_alone(id, "failed", [[${failureJson(WORKER_LOST)}]])
    return {"ended", row(id)}
  end
  if holder then alert_holder(id) end
  write(id, "holder", token)
  redis.call("HINCRBY", key("job", id), "attempts", 1)
  void_chunks(id)
end
return {"taken", row(id), read(id, "request", "direct")}
`);

const fenced = (lua: string) =>
  defineJobScript(`
local id = ARGV[1]
if read(id, "holder") ~= ARGV[2] then return false end
${lua}`);

const start = fenced(`
write(id, "status", "in_progress", "started", read(id, "started") or now_ms())
announce(id)
`);

const append = fenced(`
if redis.call("LLEN", key("chunks", id)) ~= tonumber(ARGV[3]) then return end
local bytes = 0
for index = 4, #ARGV do bytes = bytes + #ARGV[index] end
redis.call("RPUSH", key("chunks", id), unpack(ARGV, 4))
redis.call("HINCRBY", key("job", id), "chunk_bytes", bytes)
announce(id)
`);

const voidChunks = fenced("void_chunks(id)");

const finish = fenced(`
local asked = read(id, "stop")
redis.call("HINCRBY", key("job", id), "attempts", ARGV[7])
if asked then finish(id, asked, "", "", ARGV[6]) else finish(id, ARGV[3], ARGV[4], ARGV[5], ARGV[6]) end
return asked or ARGV[3]
`);

const release = fenced(`
redis.call("HDEL", key("job", id), "holder")
write(id, "status", "queued")
if ARGV[3] == "unstarted" then redis.call("HINCRBY", key("job", id), "attempts", -1) end
announce(id)
`);

export class Claim {
  readonly #claimedAt = Date.now();

  private constructor(
    private readonly redis: Redis,
    private readonly token: string,
    readonly record: JobRecord,
    /** A direct call has no status for anyone to see. */
    readonly direct: boolean,
  ) {}

  /** `token` is that of the queue entry's lock. "gone": the job needs no worker. "lost": the lock has lapsed. */
  static async take(
    redis: Redis,
    id: string,
    token: string,
  ): Promise<{ claim: Claim; body: string } | "gone" | "lost"> {
    const answer = (await take(redis, id, token)) as [
      "taken" | "ended" | "gone" | "lost",
      Row,
      string,
      string,
    ];
    const [verdict, row, body, direct] = answer;
    if (verdict === "taken") return { claim: new Claim(redis, token, recordOf(row), direct !== ""), body };
    if (verdict === "ended") traceEnd(recordOf(row));
    return verdict === "lost" ? "lost" : "gone";
  }

  /** "asked": the job is to be cancelled or expired. "replaced": it is no longer this claim's. */
  async standing(): Promise<"held" | "asked" | "replaced"> {
    const [holder, asked] = await this.redis.hmget(key("job", this.record.id), "holder", "stop");
    if (holder !== this.token) return "replaced";
    return asked ? "asked" : "held";
  }

  async start(): Promise<void> {
    await start(this.redis, this.record.id, this.token);
  }

  /** `position` counts the chunks written since the claim, or since `voidChunks`. */
  async append(position: number, chunks: string[]): Promise<void> {
    await append(this.redis, this.record.id, this.token, position, ...chunks);
  }

  async voidChunks(): Promise<void> {
    await voidChunks(this.redis, this.record.id, this.token);
  }

  /** A cancel or a timeout that was recorded first wins over the outcome. False if the claim is stale. */
  async finish(outcome: Outcome, keepResult = true): Promise<boolean> {
    const result = outcome.status === "completed" && keepResult ? JSON.stringify(outcome.result) : "";
    const failure = outcome.status === "failed" ? failureJson(outcome.error) : "";
    const retries = Math.max(0, outcome.attempts - 1);
    const fields = [outcome.status, result, failure, JSON.stringify(outcome.memory), retries];
    const status = (await finish(this.redis, this.record.id, this.token, ...fields)) as string | null;
    if (status) traceEnd(this.record, { status, outcome, claimedAt: this.#claimedAt });
    return status !== null;
  }

  /** Gives the job up for another worker. If it never started, the claim does not count as an attempt. */
  async release(progress: "started" | "unstarted"): Promise<void> {
    await release(this.redis, this.record.id, this.token, progress);
  }
}
