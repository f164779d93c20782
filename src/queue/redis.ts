// Connecting to Redis, telling an outage from other errors, and running scripts.
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis, RedisOptions } from "ioredis";
import type { Logger } from "pino";
import { messageOf, PlateauError } from "../protocol/errors.js";
import { ALLOW_OOM_LUA, Connection } from "./connection.js";
import { key } from "./keys.js";
import { addressOf, parseRedisUrl } from "./redis-address.js";
import { checkRedis } from "./redis-check.js";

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

// ARGV holds the number of named arguments, each one's name and value, and then the list.
// The first key is the prefix of all keys, and a second one allows writes at maxmemory.
const PRELUDE = `
if KEYS[2] then ${ALLOW_OOM_LUA} end
local args = {}
local list = {}
for at = 2, 2 * ARGV[1], 2 do args[ARGV[at]] = ARGV[at + 1] end
for at = 2 * ARGV[1] + 2, #ARGV do list[#list + 1] = ARGV[at] end
local function key(...) return KEYS[1] .. table.concat({...}, ":") end
local function now_ms()
  local time = redis.call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
`;

type Argument = string | number | Buffer;

/** The Lua reads `named` as `args`, and `list` as `list`. Every value reaches it as a string. */
export type Script<Result> = (
  redis: Redis,
  named?: Record<string, Argument>,
  list?: Argument[],
) => Promise<Result>;

/**
 * Holds back what is sent until this turn of the event loop ends. A durable Redis syncs its file before it answers
 * a write, and commands that arrive together share one sync.
 */
export function sendTogether({ stream }: Redis): void {
  stream.cork();
  setImmediate(() => stream.uncork());
}

/** An atomic step. Its Lua may call `key(...)`, and `now_ms()` for the one clock that all processes share. */
export function defineScript<Result = unknown>(lua: string): Script<Result> {
  const source = PRELUDE + lua;
  const sha = createHash("sha1").update(source).digest("hex");
  const sourceSent = new WeakSet<Redis["stream"]>();
  const run: Script<unknown> = async (redis, named = {}, list = []) => {
    const pairs = Object.entries(named);
    const keys = redis instanceof Connection && redis.settings.allowOom ? [key(""), key("")] : [key("")];
    const args = [...keys, pairs.length, ...pairs.flat(), ...list];
    // The first call on a connection sends the source. A retry after NOSCRIPT would run out of order with later commands.
    if (!sourceSent.has(redis.stream)) {
      if (redis.status === "ready") sourceSent.add(redis.stream);
      return redis.eval(source, keys.length, ...args);
    }
    try {
      return await redis.evalsha(sha, keys.length, ...args);
    } catch (error) {
      if (!messageOf(error).startsWith("NOSCRIPT")) throw error;
      return redis.eval(source, keys.length, ...args);
    }
  };
  return run as Script<Result>;
}

const write = defineScript(`redis.call("SET", key("probe"), "", "PX", 1000)`);

/** Throws unless Redis would store a job now. It answers PING also when it is full, read-only or short of replicas. */
export async function checkWritable(redis: Redis): Promise<void> {
  await write(redis);
}
