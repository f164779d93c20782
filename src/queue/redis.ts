// Connections to Redis, and the scripts that run on them.
import { createHash } from "node:crypto";
import { isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis, type RedisOptions } from "ioredis";
import type { Logger } from "pino";
import { messageOf, PlateauError } from "../protocol/errors.js";
import { checkVersion, FORMAT_VERSION, key, PREFIX } from "./keys.js";

const CONNECTION_OPTIONS = {
  /** For a caller who waits: a command fails at once when Redis is down, and soon when it is silent. */
  "fail-fast": {
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    commandTimeout: 1500,
    // Dropping a silent connection stops abandoned commands from piling up in it.
    socketTimeout: 4000,
  },
  /** For work that must not be lost: a command waits for Redis, and is sent again after a reconnect. */
  patient: { maxRetriesPerRequest: null },
} satisfies Record<string, RedisOptions>;

const START_WAIT_MS = 10_000;

function checkUrl(url: string): void {
  if (/^rediss?:\/\//.test(url) ? URL.canParse(url) : url.startsWith("/")) return;
  throw new Error("--redis must be a redis:// or rediss:// URL, or the absolute path of a unix socket.");
}

/** The address without its password. */
function addressOf({ options }: Redis): string {
  return options.path ?? `${options.host}:${options.port}`;
}

/** Redis may be starting beside us, so only a refused password ends the wait early. */
function firstReady(redis: Redis): Promise<void> {
  return new Promise((resolve, reject) => {
    let cause = "it did not answer";
    const settle = (ready: boolean) => {
      clearTimeout(timer);
      redis.off("error", onError).off("ready", onReady);
      if (ready) resolve();
      else reject(new Error(`Cannot use Redis at ${addressOf(redis)}: ${cause}`));
    };
    const onReady = () => settle(true);
    const onError = (error: NodeJS.ErrnoException) => {
      cause = error.message || String(error.code);
      if (/^(WRONGPASS|NOAUTH)|certificate/.test(cause)) settle(false);
    };
    const timer = setTimeout(settle, START_WAIT_MS, false);
    redis.on("error", onError).on("ready", onReady);
  });
}

async function refuseEviction(redis: Redis): Promise<void> {
  const policy = /^maxmemory_policy:(\S+)/m.exec(await redis.info("memory"))?.[1];
  if (policy === undefined || policy === "noeviction") return;
  throw new Error(
    `Redis at ${addressOf(redis)} has maxmemory-policy ${policy}, so it may drop accepted jobs. Set it to noeviction.`,
  );
}

async function refuseOtherFormats(redis: Redis): Promise<void> {
  await redis.setnx(key("format"), FORMAT_VERSION);
  checkVersion(`The data in Redis at ${addressOf(redis)}`, await redis.get(key("format")));
}

/** Hosted Redis often shares an address, and Node names the server that it wants only when told to. */
function tlsOptions(url: string): RedisOptions {
  if (!url.startsWith("rediss://")) return {};
  const host = new URL(url).hostname.replace(/^\[|\]$/g, "");
  return { tls: isIP(host) ? {} : { servername: host } };
}

function logOutages(redis: Redis, log: Logger): void {
  let away = false;
  redis.on("reconnecting", () => {
    if (!away) log.warn(`Redis at ${addressOf(redis)} is away; reconnecting`);
    away = true;
  });
  redis.on("ready", () => {
    if (away) log.info("Redis is back");
    away = false;
  });
}

/** Resolves once Redis answers and is safe to keep jobs in. From then on it reconnects by itself. */
export async function connectRedis(
  url: string,
  mode: keyof typeof CONNECTION_OPTIONS,
  log?: Logger,
): Promise<Redis> {
  checkUrl(url);
  const redis = new Redis(url, {
    ...CONNECTION_OPTIONS[mode],
    ...tlsOptions(url),
    retryStrategy: (tries) => Math.min(tries * 50, 500),
  });
  redis.on("error", (error) => log?.debug(`Redis: ${messageOf(error)}`));
  try {
    await firstReady(redis);
    await refuseEviction(redis);
    await refuseOtherFormats(redis);
  } catch (error) {
    redis.disconnect();
    throw error;
  }
  if (log) logOutages(redis, log);
  return redis;
}

const OUTAGE =
  /^(Command timed out|Stream isn't writeable|Connection is closed|Socket timeout|Reached the max retries|Command aborted)|\b(LOADING|BUSY|READONLY|MISCONF|OOM|ECONNRESET|ECONNREFUSED|EPIPE)\b/;

/** The 503 for an error which means that Redis cannot serve just now; null for any other error. */
export function asOutage(error: unknown): PlateauError | null {
  if (error instanceof PlateauError || !OUTAGE.test(messageOf(error))) return null;
  const message = `Redis is not available (${messageOf(error).slice(0, 120)}). Try again shortly.`;
  return new PlateauError(503, "redis_unavailable", message);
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
const PRELUDE = `
local args = {}
local list = {}
for at = 2, 2 * ARGV[1], 2 do args[ARGV[at]] = ARGV[at + 1] end
for at = 2 * ARGV[1] + 2, #ARGV do list[#list + 1] = ARGV[at] end
local function key(...) return KEYS[1] .. ":" .. table.concat({...}, ":") end
local function now_ms()
  local time = redis.call("TIME")
  return time[1] * 1000 + math.floor(time[2] / 1000)
end
`;

type Argument = string | number;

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
    const args = [pairs.length, ...pairs.flat(), ...list];
    // The first call on a connection sends the source. A retry after NOSCRIPT would run out of order with later commands.
    if (!sourceSent.has(redis.stream)) {
      if (redis.status === "ready") sourceSent.add(redis.stream);
      return redis.eval(source, 1, PREFIX, ...args);
    }
    try {
      return await redis.evalsha(sha, 1, PREFIX, ...args);
    } catch (error) {
      if (!messageOf(error).startsWith("NOSCRIPT")) throw error;
      return redis.eval(source, 1, PREFIX, ...args);
    }
  };
  return run as Script<Result>;
}
