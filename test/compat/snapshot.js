// Saves a Redis and a folder as text, and puts them back as if they had been saved an hour ago.
// Stored jobs have deadlines and results have a retention, so every stored time moves with the clock.
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

export const fixturePath = (release, name = "") =>
  join(import.meta.dirname, "../expected", `release-${release.number}`, name);
export const readFixture = (release, name) => readFileSync(fixturePath(release, name), "utf8");

/** Long enough for every lock to lapse and every webhook retry to fall due. */
const DOWNTIME_MS = 3_600_000;
const DAY_MS = 86_400_000;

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

/** Copies a folder of text files, each through `edit`. Read as Latin-1, a file in any encoding keeps its bytes. */
export function copyFolder(from, to, edit = (text) => text) {
  for (const name of filesUnder(from)) {
    writeWithFolders(join(to, name), Buffer.from(edit(readFileSync(join(from, name), "latin1")), "latin1"));
  }
}

/** How far the times of a snapshot move: in whole seconds, so that those which the API rounds move alike. */
export function shiftSince(savedAt) {
  const ms = 1000 * Math.floor((Date.now() - DOWNTIME_MS - savedAt) / 1000);
  return { ms, days: Math.floor((savedAt + ms) / DAY_MS) - Math.floor(savedAt / DAY_MS) };
}

export function shiftTimes(text, { ms, days }) {
  const later = (amount) => (time) => String(Number(time) + amount);
  const laterDate = (date) => new Date(Date.parse(date) + days * DAY_MS).toISOString().slice(0, 10);
  return (
    text
      // Records have milliseconds since the epoch, which are the only whole numbers of 13 digits.
      .replace(/(?<!\.)\b\d{13}\b/g, later(ms))
      // The API's objects have seconds, in fields named `at` or `..._at`. Redis holds some as JSON within JSON.
      .replace(/(?<="(?:\w+_)?at\\*": ?)\d{10}\b/g, later(ms / 1000))
      // Usage is stored under the number of its day, and shown with its date.
      .replace(/(?<=")\d{5}(?= (?:requests|\w+_tokens) )/g, later(days))
      .replace(/(?<="date": ?")[\d-]{10}/g, laterDate)
  );
}
