// The index of each owner's jobs: what it costs to read, and what it keeps.
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { readFleet } from "../../dist/api/fleet-routes.js";
import { readOverview } from "../../dist/api/overview.js";
import { openBroker } from "../../dist/queue/broker.js";
import { OwnersSource } from "../../dist/queue/consumer/owners-source.js";
import { Jobs } from "../../dist/queue/job/jobs.js";
import { internalQueue, key } from "../../dist/queue/keys.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { defineScript } from "../../dist/queue/script.js";
import { readDailyUsage, USAGE_LUA, usageArguments } from "../../dist/queue/usage.js";
import { MODEL, storeManyJobs } from "../support/many-jobs.js";
import { commandsDuring, startRedis } from "../support/redis.js";

let server, redis, broker, jobs;

beforeAll(async () => {
  server = await startRedis({ args: ["--appendonly", "no"] });
  redis = await connectRedis(server.url, "patient");
  broker = await openBroker(redis);
  jobs = new Jobs(broker);
});
beforeEach(() => redis.flushall());
afterAll(async () => {
  broker?.notices.close();
  redis?.disconnect();
  await server?.stop();
});

async function listed(query) {
  const ids = [];
  for await (const { id } of jobs.list("shop", { limit: 20, ...query })) ids.push(id);
  return ids;
}

test("lists, filters, the status page and a worker's choice take no more commands with 100,000 jobs than with 1,000", async () => {
  const context = { ...broker, jobs, owners: [], retentionMs: 60_000, webhooks: { pending: async () => 0 } };
  const source = new OwnersSource(redis, internalQueue("jobs", MODEL.name), 600_000);
  onTestFinished(() => source.close(true));
  const actions = [
    ...[{}, { status: "failed" }, { status: "queued", model: MODEL.name }, { model: MODEL.name }].map(
      (query) => async () => expect(await listed(query)).toHaveLength(20),
    ),
    () => listed({ status: "cancelled" }),
    () => readOverview({ ...context, batches: { recent: async () => [] } }, "shop"),
    () => readFleet(context),
    ...[5, 6].map((cutoff) => () => source.next("token", new Map([["shop", cutoff]]))),
  ];
  const costs = [];
  for (const count of [1000, 100_000]) {
    await redis.flushall();
    await storeManyJobs(redis, server.url, "shop", count);
    const commands = [];
    for (const action of actions) {
      await action();
      commands.push(await commandsDuring(redis, action));
    }
    costs.push(commands);
  }
  for (const [index, commands] of costs[1].entries())
    expect(commands, `action ${index}`).toBeLessThanOrEqual(costs[0][index] + 5);
  expect(Math.max(...costs[1])).toBeLessThan(150);
});

test("usage is kept for 400 days", async () => {
  const count = defineScript(`${USAGE_LUA} count_usage("shop", now_ms())`);
  const day = Math.floor(Date.now() / 86_400_000);
  await redis.hset(key("usage", "shop"), `${day - 400} requests a`, 1, `${day - 390} requests a`, 2);
  await count(
    redis,
    usageArguments({ model: "b c", usage: { prompt_tokens: 2 ** 40, completion_tokens: 5 } }),
  );
  expect(await readDailyUsage(redis, "shop")).toMatchObject([
    { model: "a", requests: 2 },
    { model: "b c", requests: 1, input_tokens: 2 ** 40, cached_tokens: 0, output_tokens: 5 },
  ]);
});
