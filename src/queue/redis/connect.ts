// Connects to Redis, and logs its outages and refusals.
import type { Redis, RedisOptions } from "ioredis";
import type { Logger } from "pino";
import { messageOf } from "../../protocol/errors.js";
import { Connection } from "../connection.js";
import { REFUSED } from "../outage.js";
import { addressOf, parseRedisUrl } from "./address.js";
import { checkRedis } from "./check.js";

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
