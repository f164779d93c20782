// A worker's right to write to one job's record. Every write carries the claim's token, and does nothing once a later
// claim has replaced it, so a stale attempt can change nothing. A write may be sent twice without harm.
import type { Redis } from "ioredis";
import type { Outcome } from "../../runner/runner.js";
import { key } from "../keys.js";
import { usageArguments } from "../usage.js";
import { traceEnd } from "./jobs.js";
import { failureArguments } from "./library.js";
import { type JobRecord, recordOf } from "./record.js";
import * as scripts from "./scripts.js";

interface FinishOptions {
  keepResult?: boolean;
  terminalChunks?: string[];
}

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
    worker = "",
  ): Promise<{ claim: Claim; body: string } | "gone" | "lost"> {
    const [verdict, values, body, direct] = await scripts.take(redis, { id, token, worker });
    if (verdict === "taken") return { claim: new Claim(redis, token, recordOf(values), direct !== ""), body };
    if (verdict === "ended") traceEnd(recordOf(values));
    return verdict === "lost" ? "lost" : "gone";
  }

  /** "stop-requested": the job is to be cancelled or expired. "replaced": it is no longer this claim's. */
  async state(): Promise<"held" | "stop-requested" | "replaced"> {
    const [holder, requested] = await this.redis.hmget(key("job", this.record.id), "holder", "stop");
    if (holder !== this.token) return "replaced";
    return requested ? "stop-requested" : "held";
  }

  async start(): Promise<void> {
    await scripts.start(this.redis, this.#fence);
  }

  /** `position` counts the chunks written since the claim, or since `discardChunks`. */
  async append(position: number, chunks: string[]): Promise<void> {
    await scripts.appendChunks(this.redis, { ...this.#fence, position }, chunks);
  }

  async discardChunks(): Promise<void> {
    await scripts.discardChunks(this.redis, this.#fence);
  }

  /**
   * A cancel or a timeout that was recorded first wins over the outcome. `terminalChunks` join the stream in the same
   * step, if the job completes. False if the claim is stale.
   */
  async finish(
    outcome: Outcome,
    { keepResult = true, terminalChunks = [] }: FinishOptions = {},
  ): Promise<boolean> {
    const reply = outcome.status === "completed" ? outcome.result : undefined;
    const result = reply && keepResult ? JSON.stringify(reply) : "";
    const failure = failureArguments(outcome.status === "failed" ? outcome.error : undefined);
    const retries = Math.max(0, outcome.attempts - 1);
    const fields = { status: outcome.status, result, ...failure, memory: JSON.stringify(outcome.memory) };
    const { firstTokenAt } = outcome.timings;
    const named = {
      ...this.#fence,
      ...fields,
      ...usageArguments(reply),
      ...(firstTokenAt && { sinceFirstTokenMs: Date.now() - firstTokenAt }),
      retries,
    };
    const status = await scripts.finish(this.redis, named, terminalChunks);
    if (status) traceEnd(this.record, { status, outcome, claimedAt: this.#claimedAt });
    return status !== null;
  }

  /** Gives the job up for another worker. If it never started, the claim does not count as an attempt. */
  async release(progress: "started" | "unstarted"): Promise<void> {
    await scripts.release(this.redis, { ...this.#fence, progress });
  }

  get #fence() {
    return { id: this.record.id, token: this.token };
  }
}
