// Tells an outage of Redis from other errors, and waits one out.
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import { messageOf, PlateauError } from "../protocol/errors.js";
import { defineScript } from "./script.js";

/** Redis is up, and refuses for a reason that its operator has to mend. */
export const REFUSED =
  /\b(MISCONF|OOM|NOREPLICAS|NOPERM)\b|The user executing the script|ACL failure in script/;
const AWAY =
  /^(Stream isn't writeable|Connection is closed|Reached the max retries|Command aborted)|\b(LOADING|BUSY|READONLY|ECONNRESET|ECONNREFUSED|EPIPE)\b/;

/** The 503 for an error which means that Redis cannot serve just now; null for any other error. */
export function asOutage(error: unknown): PlateauError | null {
  const text = messageOf(error);
  if (error instanceof PlateauError || !(AWAY.test(text) || REFUSED.test(text))) return null;
  const cause = REFUSED.test(text) ? text.slice(0, 200) : "no primary answers";
  return new PlateauError(503, "redis_unavailable", `Redis is not available (${cause}). Try again shortly.`);
}

const LONGEST_OUTAGE_MS = 30_000;
const OUTAGE_RETRY_MS = 200;

/** For a caller who is waiting anyway, and whose work would be lost to a moment's outage. */
export async function readPatiently<T>(
  read: () => Promise<T>,
  signal?: AbortSignal,
  deadline = Number.POSITIVE_INFINITY,
): Promise<T> {
  const giveUpAt = Math.min(deadline, Date.now() + LONGEST_OUTAGE_MS);
  for (;;) {
    try {
      return await read();
    } catch (error) {
      if (!asOutage(error) || signal?.aborted || Date.now() >= giveUpAt) throw error;
    }
    await sleep(OUTAGE_RETRY_MS);
  }
}

const write = defineScript(`redis.call("SET", key("probe"), "", "PX", 1000)`);

/** Throws unless Redis would store a job now. It answers PING also when it is full, read-only or short of replicas. */
export async function checkWritable(redis: Redis): Promise<void> {
  await write(redis);
}
