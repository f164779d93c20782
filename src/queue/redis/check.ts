// What is asked of a Redis at start, so that one which cannot serve is refused in one line that names the cause.
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import { messageOf } from "../../protocol/errors.js";
import { ALLOW_OOM_LUA } from "../connection.js";
import { checkVersion, key, REDIS_FORMAT_VERSION } from "../keys.js";
import { addressOf } from "./address.js";

export const ACL_RULES =
  "~{plateau}:* &{plateau}:* +@read +@write +@scripting +@pubsub +@transaction +@connection +time -@dangerous +info";

const START_WAIT_MS = 10_000;
/** Counted in turns and not by the clock, so that a busy process waits longer. */
const START_POLL_MS = 20;

const MARK_FORMAT_LUA = `${ALLOW_OOM_LUA}
redis.call("TIME")
redis.call("SETNX", KEYS[1], ARGV[1])
return redis.call("GET", KEYS[1])`;

/** Redis may be starting beside us, so only an error that waiting cannot mend ends the wait early. */
async function infoOnceLoaded(redis: Redis): Promise<Record<string, string>> {
  let cause = "it did not answer";
  let hopeless = false;
  const onError = (error: NodeJS.ErrnoException) => {
    if (hopeless) return;
    cause = error.message || String(error.code);
    hopeless = /^(WRONGPASS|NOAUTH|NOPERM)|certificate|DB index/.test(cause);
  };
  redis.on("error", onError);
  for (let waitedMs = 0; waitedMs < START_WAIT_MS && !hopeless; waitedMs += START_POLL_MS) {
    if (redis.status === "ready") {
      const lines = (await redis.info()).split("\r\n");
      const info = Object.fromEntries(lines.map((line) => line.split(":")));
      if (info.loading !== "1") {
        redis.off("error", onError);
        return info;
      }
      cause = "it is still loading its data";
    }
    await sleep(START_POLL_MS);
  }
  throw new Error(cause);
}

/** Gives the format version of the data. */
async function tryCommands(redis: Redis): Promise<unknown> {
  await redis.getdel(key("nothing"));
  for (const channel of ["notices", "progress"]) await redis.publish(key(channel), "");
  await redis.subscribe(key("notices"));
  await redis.unsubscribe();
  return redis.eval(MARK_FORMAT_LUA, 1, key("format"), REDIS_FORMAT_VERSION);
}

function adviceOn(cause: string): string {
  if (/unknown command/i.test(cause)) return " Plateau needs Redis 6.2 or later.";
  if (/NOPERM|user executing|ACL/.test(cause)) return `. Give its user these ACL rules: ${ACL_RULES}`;
  return "";
}

export async function checkRedis(redis: Redis): Promise<void> {
  const name = `Redis at ${addressOf(redis)}`;
  const refuse = (error: unknown): never => {
    throw new Error(`Cannot use ${name}: ${messageOf(error).trim()}${adviceOn(messageOf(error))}`);
  };
  const {
    role,
    cluster_enabled,
    maxmemory_policy = "noeviction",
  } = await infoOnceLoaded(redis).catch(refuse);
  if (role === "slave") refuse("it is a replica. Name the primary, or its Sentinels.");
  if (cluster_enabled === "1") refuse("it is a node of a Redis Cluster, for which Plateau has no client.");
  if (maxmemory_policy !== "noeviction") {
    throw new Error(
      `${name} has maxmemory-policy ${maxmemory_policy}, so it may drop accepted jobs. Set it to noeviction.`,
    );
  }
  const version = await tryCommands(redis).catch(refuse);
  if (version !== "1") checkVersion(`The data in ${name}`, version, REDIS_FORMAT_VERSION);
  if (version === "1" || (await redis.exists(key("migration")))) {
    // Its scripts bring in the operations, which `plateau serve` loads only after it has started its engine.
    const { migrate } = await import("./migration.js");
    await migrate(redis).catch(refuse);
  }
}
