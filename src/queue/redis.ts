// Connecting to Redis, and telling an outage from other errors.
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis, RedisOptions } from "ioredis";
import type { Logger } from "pino";
import { messageOf, PlateauError } from "../protocol/errors.js";
import { Connection } from "./connection.js";
import { addressOf, parseRedisUrl } from "./redis-address.js";
import { checkRedis } from "./redis-check.js";
import { defineScript } from "./script.js";

const CONNECTION_OPTIONS = {
  /** For a caller who waits: a command fails as soon as Redis is known to be away. */
  "fail-fast": { enableOfflineQueue: false, autoResendUnfulfilledCommands: false, maxRetriesPerRequest: 0 },
  /** For work that must not be lost: a command waits for Redis, and is sent again after a reconnect. */
  patient: { maxRetriesPerRequest: null },
} satisfies Record<string, RedisOptions>;

export type ConnectionMode = keyof typeof CONNECTION_OPTIONS;

/** A durable Redis is silent while it syncs its file, which can take seconds on a busy disk. */
export const DEFAULT_REDIS_TIMEOUT_MS = 10_000;
const REFUSAL_SPACING_MS = 60_000;

/** Redis is up, and refuses for a reason that its operator has to mend. */
const REFUSED = /\b(MISCONF|OOM|NOREPLICAS|NOPERM)\b|The user executing the script|ACL failure in script/;
const AWAY =
  /^(Stream isn't writeable|Connection is closed|Reached the max retries|Command aborted)|\b(LOADING|BUSY|READONLY|ECONNRESET|ECONNREFUSED|EPIPE)\b/;

function logOutages(redis: Redis, log: Logger): void {
  let away = false;
  let cause = "it closed the connection";
  redis.on("error", (error) => {
    cause = messageOf(error);
  });
  redis.on("reconnecting", () => {
    if (!away) log.warn({ cause }, `Redis at ${addressOf(redis)} is away; reconnecting`);
    away = true;
  });
  redis.on("ready", () => {
    if (away) log.info("Redis is back");
    away = false;
    cause = "it closed the connection";
  });
}

function refusalLogger(log: Logger): (error: Error) => void {
  let loggedAt = 0;
  return ({ message }) => {
    if (!REFUSED.test(message) || Date.now() - loggedAt < REFUSAL_SPACING_MS) return;
    loggedAt = Date.now();
    log.error(`Redis refuses a command: ${message}`);
  };
}

/** Resolves once Redis answers and is safe to keep jobs in. From then on it reconnects by itself. */
export async function connectRedis(
  url: string,
  mode: ConnectionMode,
  log?: Logger,
  timeoutMs = DEFAULT_REDIS_TIMEOUT_MS,
): Promise<Redis> {
  const options = {
    ...parseRedisUrl(url),
    ...CONNECTION_OPTIONS[mode],
    retryStrategy: (tries: number) => Math.min(tries * 50, 500),
    // Until `checkRedis` has passed. ioredis would print a warning of its own about a user who may not run INFO.
    enableReadyCheck: false,
  };
  const redis = new Connection(options, { timeoutMs, allowOom: mode === "patient", onErrorReply() {} });
  redis.on("error", (error) => log?.debug(`Redis: ${messageOf(error)}`));
  try {
    await checkRedis(redis);
  } catch (error) {
    redis.disconnect();
    throw error;
  }
  redis.options.enableReadyCheck = true;
  if (log) {
    redis.settings.onErrorReply = refusalLogger(log);
    logOutages(redis, log);
  }
  return redis;
}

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
