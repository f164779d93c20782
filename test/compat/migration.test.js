// The migration of each release's Redis: whole, cut off at every command, and beside other programs.
// stored-service.test.js runs the migrated work.
import { Redis } from "ioredis";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { readDepth } from "../../dist/queue/depth.js";
import { readCauses } from "../../dist/queue/failures.js";
import { internalQueue, key } from "../../dist/queue/keys.js";
import { migrate } from "../../dist/queue/redis/migration.js";
import { startRedis } from "../support/redis.js";
import { readShown } from "./restore.js";
import { RELEASES } from "./scenario.js";
import { readFixture, restoreRedis, shiftTimes } from "./snapshot.js";

let server, redis;
beforeAll(async () => {
  server = await startRedis();
  redis = server.client;
});
afterAll(() => server?.stop());

const READERS = {
  string: (name) => redis.get(name),
  hash: (name) => redis.hgetall(name),
  list: async (name) => (await redis.lrange(name, 0, -1)).sort(),
  set: async (name) => (await redis.smembers(name)).sort(),
  zset: (name) => redis.zrange(name, 0, -1, "WITHSCORES"),
  stream: (name) => redis.xlen(name),
};

async function everything() {
  const read = async (name) => [name, await READERS[await redis.type(name)](name)];
  return Object.fromEntries(await Promise.all((await redis.keys("*")).map(read)));
}

/** A program that migrates a few keys in each step. `before` gets the number of each command, and may throw or wait. */
async function migrateInSmallSteps(before = () => {}) {
  const client = new Redis(server.url);
  await client.ping();
  let commands = 0;
  const intercepted =
    (name) =>
    async (...args) => {
      await before(commands++);
      return client[name](...args);
    };
  const methods = Object.fromEntries(["eval", "evalsha", "unlink"].map((name) => [name, intercepted(name)]));
  const scanStream = (options) => client.scanStream({ ...options, count: 3 });
  await migrate({ ...methods, scanStream, stream: client.stream }).finally(() => client.disconnect());
  return commands;
}

describe.each(RELEASES)("release $number", (release) => {
  const { shift, waiting, runningId } = readShown(release);

  async function restore() {
    await redis.flushall();
    await restoreRedis(redis, shiftTimes(readFixture(release, "redis.jsonl"), shift), shift.ms);
  }

  async function migrated() {
    await restore();
    await migrate(redis);
    return everything();
  }

  test("waiting work moves to its owner's queue in order, every job counts once, and nothing old is left", async () => {
    const countsOf = async (kind) => (await readDepth(redis, internalQueue(kind, "tiny"))).counts;
    await restore();
    const before = await everything();
    const counts = [await countsOf("jobs"), await countsOf("chunks")];
    await migrate(redis);
    const after = await everything();

    expect([await countsOf("jobs"), await countsOf("chunks")]).toEqual(counts);
    expect(after[key("jobs.tiny/shop", "prioritized")]).toEqual(before[key("jobs.tiny", "prioritized")]);
    expect(after[key("jobs.tiny/shop", "prioritized")]).toEqual(
      expect.arrayContaining(waiting.map(({ id }) => id)),
    );
    expect(after[key("jobs.tiny/shop", "active")]).toEqual([runningId]);
    const jobs = Object.keys(before).filter((name) => name.startsWith(key("job", "")));
    const held = Number(
      before[key("totals")]["bytes:shop"] ?? jobs.reduce((sum, name) => sum + Number(before[name].bytes), 0),
    );
    expect(after[key("totals")]).toMatchObject({
      "bytes:shop": String(held),
      "jobs:shop": String(await redis.zcard(key("deadlines"))),
    });
    // Release 1 did not say whose a batch's hold was.
    const holdsIn = (data) =>
      Object.entries(data[key("totals")]).filter(([field]) => field.includes("hold:"));
    const holder = before[key("totals")]["bytes:shop"] ? "shop" : "default";
    expect(Object.fromEntries(holdsIn(after))).toEqual(
      Object.fromEntries(
        holdsIn(before).flatMap(([field, bytes]) =>
          field.startsWith("hold:") ? [[field, `${holder} ${bytes}`]] : [],
        ),
      ),
    );
    expect(await redis.zcard(key("listed", "shop"))).toBe(before[key("owned", "shop")].length / 2);
    expect(Object.keys(after).filter((name) => /:(lanes?:|owned:|indexed|migration)/.test(name))).toEqual([]);
    expect(after[key("format")]).toBe("2");
  });

  test("a waiting job gets the timeout that a retry of it would need", async () => {
    const after = await migrated();
    const timeouts = waiting.map(({ id }) => Number(after[key("job", id)].timeout));
    expect(new Set(timeouts)).toEqual(new Set([24 * 3_600_000]));
  });

  test("after a kill at any command, the next program ends with the same data", async () => {
    const whole = await migrated();
    let kills = 0;
    for (let isCutOff = true; isCutOff; kills++) {
      await restore();
      const kill = (command) => command === kills && Promise.reject(new Error("killed"));
      isCutOff = await migrateInSmallSteps(kill).then(
        () => false,
        ({ message }) => message === "killed",
      );
      // Older programs are refused from the first change on.
      expect(await redis.get(key("format"))).toBe(kills === 0 ? "1" : "2");
      await migrate(redis);
      expect(await everything(), `killed at command ${kills}`).toEqual(whole);
    }
    expect(kills).toBeGreaterThan(10);
  });

  test("a program that another overtakes changes nothing more, and a later one does not begin", async () => {
    const whole = await migrated();
    await restore();
    await migrateInSmallSteps((command) => command === 3 && migrate(redis));
    expect(await everything()).toEqual(whole);
    expect(await migrateInSmallSteps()).toBe(1);
  });

  test.each([
    ["worker", () => redis.zadd(key("heartbeats"), Date.now() + 600_000, "worker_old")],
    ["API", () => redis.hset(key("batch-owner"), "until", Date.now() + 600_000)],
  ])("nothing changes while an older %s is up", async (_name, comeUp) => {
    await restore();
    await comeUp();
    const before = await everything();
    await expect(migrate(redis, 0)).rejects.toThrow(/earlier release still uses it. Stop them all/);
    expect(await everything()).toEqual(before);
  });
});

test("release 2's counts of the last day's failures are still shown", async () => {
  const hour = Math.floor(Date.now() / 3_600_000);
  await redis.flushall();
  await redis.set(key("format"), 1);
  await redis.hset(key("failures", "shop"), {
    [`${hour - 1} job_expired`]: 2,
    [`${hour - 5} job_expired`]: 3,
    [`${hour - 5} context_length_exceeded`]: 1,
  });
  await migrate(redis);
  expect(await readCauses(redis, "shop")).toMatchObject([
    { road: "job", code: "job_expired", count: 5, latest: [{ failed_at: (hour - 1) * 3600 }] },
    { road: "job", code: "context_length_exceeded", count: 1, latest: [{ failed_at: (hour - 5) * 3600 }] },
  ]);
});
