// Saves a Redis and a folder as text, and puts them back as if they had been saved an hour ago.
// Stored jobs have deadlines and results have a retention, so every stored time moves with the clock.
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const FIXTURES = fileURLToPath(new URL("../expected/release-1", import.meta.url));
export const readFixture = (name) => readFileSync(join(FIXTURES, name), "utf8");

/** Long enough for every lock to lapse and every webhook retry to fall due. */
export const DOWNTIME_MS = 3_600_000;

/** BullMQ scores a delayed job by its time in milliseconds times this, plus a counter. */
const DELAYED_SCORE_FACTOR = 4096;

const READ_COMMANDS = {
  string: ["GET"],
  hash: ["HGETALL"],
  list: ["LRANGE", 0, -1],
  set: ["SMEMBERS"],
  zset: ["ZRANGE", 0, -1, "WITHSCORES"],
  stream: ["XRANGE", "-", "+"],
};

function pairsToObject(pairs) {
  return Object.fromEntries(pairs.flatMap((name, at) => (at % 2 === 0 ? [[name, pairs[at + 1]]] : [])));
}

/** One line of JSON for each key. Keys that expire during the downtime are left out. */
export async function dumpRedis(redis) {
  const lines = [];
  for (const key of (await redis.keys("*")).sort()) {
    const type = await redis.type(key);
    const ttlMs = await redis.pttl(key);
    if (type === "none" || (ttlMs !== -1 && ttlMs < DOWNTIME_MS)) continue;
    const [command, ...args] = READ_COMMANDS[type];
    const reply = await redis.call(command, key, ...args);
    const value = Array.isArray(reply) && ["hash", "zset"].includes(type) ? pairsToObject(reply) : reply;
    lines.push(JSON.stringify({ key, type, value, expiresAt: ttlMs > 0 ? Date.now() + ttlMs : undefined }));
  }
  return `${lines.join("\n")}\n`;
}

export async function restoreRedis(redis, dump, shiftMs) {
  for (const line of dump.trim().split("\n")) {
    const { key, type, value, expiresAt } = JSON.parse(line);
    if (type === "string") await redis.set(key, value);
    else if (type === "hash") await redis.hset(key, value);
    else if (type === "list") await redis.rpush(key, ...value);
    else if (type === "set") await redis.sadd(key, ...value);
    else if (type === "stream") for (const [id, fields] of value) await redis.xadd(key, id, ...fields);
    else {
      const scoreShift = key.endsWith(":delayed") ? shiftMs * DELAYED_SCORE_FACTOR : 0;
      for (const [member, score] of Object.entries(value)) {
        await redis.zadd(key, Number(score) + scoreShift, member);
      }
    }
    if (expiresAt) await redis.pexpireat(key, expiresAt);
  }
}

export function filesUnder(folder) {
  return readdirSync(folder, { recursive: true })
    .filter((name) => statSync(join(folder, name)).isFile())
    .sort();
}

export function writeWithFolders(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
}

/** Copies a folder of text files, each through `edit`. */
export function copyFolder(from, to, edit = (text) => text) {
  for (const name of filesUnder(from)) {
    writeWithFolders(join(to, name), edit(readFileSync(join(from, name), "utf8")));
  }
}

/** In whole seconds, so that times which the API rounds move by the same amount. */
export function shiftSince(savedAt) {
  return 1000 * Math.floor((Date.now() - DOWNTIME_MS - savedAt) / 1000);
}

/** Stored times are milliseconds since the epoch, and are the only words of exactly 13 digits. */
export function shiftStoredTimes(text, shiftMs) {
  return text.replace(/\b\d{13}\b/g, (time) => String(Number(time) + shiftMs));
}

/** The API shows times as seconds, in fields named `at` or `..._at`. */
export function shiftShownTimes(text, shiftMs) {
  return text.replace(/(?<="(?:\w+_)?at": ?)\d{10}\b/g, (time) => String(Number(time) + shiftMs / 1000));
}
