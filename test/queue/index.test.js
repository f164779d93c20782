// The index of each owner's jobs: what it costs to read, and how it follows a release that knows nothing of it.
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { readFleet } from "../../dist/api/fleet-routes.js";
import { readOverview } from "../../dist/api/overview.js";
import { Jobs } from "../../dist/queue/jobs.js";
import { key, queueName } from "../../dist/queue/keys.js";
import { chooseNext } from "../../dist/queue/lanes.js";
import { IndexMender } from "../../dist/queue/owner-index.js";
import { connectRedis, defineScript } from "../../dist/queue/redis.js";
import { openStore } from "../../dist/queue/store.js";
import { readDailyUsage, readFailures, USAGE_LUA, usageArguments } from "../../dist/queue/usage.js";
import { FAILED_JOBS, indexedJobs, MODEL, storeManyJobs } from "../support/many-jobs.js";
import { startRedis } from "../support/redis.js";

let server, redis, store, jobs;

beforeAll(async () => {
  server = await startRedis({ args: ["--appendonly", "no"] });
  redis = await connectRedis(server.url, "patient");
  store = await openStore(redis);
  jobs = new Jobs(store);
});
beforeEach(() => redis.flushall());
afterAll(async () => {
  store?.notices.close();
  redis?.disconnect();
  await server?.stop();
});

async function mendUntil(holds) {
  const mender = new IndexMender(redis);
  for (let sweeps = 0; !(await holds()); sweeps++) {
    expect(sweeps, "sweeps").toBeLessThan(50);
    await mender.mend();
  }
}

async function storeAndIndex(count) {
  await storeManyJobs(redis, server.url, "shop", count);
  await mendUntil(async () => (await indexedJobs(redis)) === count);
}

async function listed(query) {
  const ids = [];
  for await (const { id } of jobs.list("shop", { limit: 20, ...query })) ids.push(id);
  return ids;
}

/** Those inside scripts too. */
async function commandsOf(action) {
  await redis.config("RESETSTAT");
  await action();
  const counts = [...(await redis.info("commandstats")).matchAll(/:calls=(\d+)/g)];
  return counts.reduce((sum, [, calls]) => sum + Number(calls), 0);
}

test("lists, filters, the status page and a worker's choice take no more commands with 100,000 jobs than with 1,000", async () => {
  const context = { ...store, jobs, owners: [], webhooks: { pending: async () => 0 } };
  const actions = [
    ...[{}, { status: "failed" }, { status: "queued", model: MODEL.name }, { model: MODEL.name }].map(
      (query) => async () => expect(await listed(query)).toHaveLength(20),
    ),
    () => listed({ status: "cancelled" }),
    () => readOverview(context, { recent: async () => [] }, "shop"),
    () => readFleet(context),
    () => chooseNext(redis, queueName("jobs", MODEL.name), new Map([["shop", 5]])),
  ];
  const costs = [];
  for (const count of [1000, 100_000]) {
    await redis.flushall();
    await storeAndIndex(count);
    const commands = [];
    for (const action of actions) {
      await action();
      commands.push(await commandsOf(action));
    }
    costs.push(commands);
  }
  for (const [index, commands] of costs[1].entries())
    expect(commands, `action ${index}`).toBeLessThanOrEqual(costs[0][index] + 5);
  expect(Math.max(...costs[1])).toBeLessThan(150);
});

test("what release 1 stores, finishes and erases comes into the index, and nothing is left of it", async () => {
  await storeAndIndex(300);
  const totals = async () => {
    const fields = await redis.hgetall(key("totals"));
    return [fields["jobs:shop"], fields["bytes:shop"]].map((value) => Number(value ?? 0));
  };
  const waiting = await redis.zrange(key("deadlines"), 0, -1);
  expect(await totals()).toEqual([waiting.length, Number(await redis.hget(key("totals"), "bytes"))]);
  expect(await listed({ status: "failed", limit: 100 })).toHaveLength(FAILED_JOBS);

  for (const id of waiting.slice(1)) await redis.hset(key("job", id), "status", "cancelled", "finished", 1);
  // Until the index has caught up, a list passes over the jobs that it has wrong.
  expect(await listed({ status: "queued", limit: 5 })).toEqual([waiting[0]]);
  await mendUntil(async () => (await totals())[0] === 1);
  expect(await listed({ status: "cancelled", limit: 100 })).toHaveLength(waiting.length - 1);

  await redis.del(key("deadlines"), key("retained"), ...(await redis.keys(key("job", "*"))));
  await mendUntil(async () => (await indexedJobs(redis)) === 0);
  expect([await totals(), await redis.keys(key("l*"))]).toEqual([[0, 0], []]);
});

test("usage is kept for 400 days, and failures for one", async () => {
  const count = defineScript(
    `${USAGE_LUA} count_usage("shop", now_ms()) count_failure("shop", now_ms(), "new_fault")`,
  );
  const [hour, day] = [3_600_000, 86_400_000].map((period) => Math.floor(Date.now() / period));
  await redis.hset(key("usage", "shop"), `${day - 400} requests a`, 1, `${day - 390} requests a`, 2);
  await redis.hset(key("failures", "shop"), `${hour - 24} old_fault`, 1);
  expect(await readFailures(redis, "shop")).toEqual([]);
  await count(
    redis,
    usageArguments({ model: "b c", usage: { prompt_tokens: 2 ** 40, completion_tokens: 5 } }),
  );
  expect(await readDailyUsage(redis, "shop")).toMatchObject([
    { model: "a", requests: 2 },
    { model: "b c", requests: 1, input_tokens: 2 ** 40, cached_tokens: 0, output_tokens: 5 },
  ]);
  expect(await redis.hlen(key("failures", "shop"))).toBe(1);
  expect(await readFailures(redis, "shop")).toEqual([["new_fault", 1]]);
});
