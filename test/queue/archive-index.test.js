// The index of archived jobs and the mover's turns, on a real Redis and a real folder, with the test as the mover's clock.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { pino } from "pino";
import { afterAll, beforeAll, beforeEach, expect, test, vi } from "vitest";
import { openBroker } from "../../dist/queue/broker.js";
import { Jobs } from "../../dist/queue/job/jobs.js";
import { key } from "../../dist/queue/keys.js";
import { Mover } from "../../dist/queue/mover/mover.js";
import { ARCHIVED_JOB_BYTES } from "../../dist/queue/packs/pack-index.js";
import { PAGED_SET_LUA } from "../../dist/queue/packs/paged-set.js";
import { DEFAULT_POLICY, FILL_LIMITS, ownersShareOf, publishPolicy } from "../../dist/queue/policy.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { defineScript } from "../../dist/queue/script.js";
import { openFileStore } from "../../dist/store/backends/open.js";
import { readWhole } from "../../dist/store/file-store.js";
import { archiveKeys, drain, newIds, packFiles, storeFinished } from "../support/archive.js";
import { bytesOfKeys, storedBytes } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { commandsDuring, startRedis } from "../support/redis.js";

const log = pino({ level: "silent" });
let server, redis, folder, store, broker, jobs, mover;

beforeAll(async () => {
  server = await startRedis({ args: ["--appendonly", "no"] });
  redis = await connectRedis(server.url, "patient");
  folder = await mkdtemp(join(tmpdir(), "plateau-archive-"));
  store = await openFileStore(folder);
  broker = await openBroker(redis, { store });
  jobs = new Jobs(broker);
  mover = new Mover({ ...broker, jobs }, store, log);
});
beforeEach(async () => {
  await redis.flushall();
  await rm(join(folder, "results"), { recursive: true, force: true });
});
afterAll(async () => {
  broker?.notices.close();
  redis?.disconnect();
  await server?.stop();
  await rm(folder, { recursive: true, force: true });
});

async function listed(query, owner = "shop") {
  const ids = [];
  for await (const { id } of jobs.list(owner, { limit: 20, ...query })) ids.push(id);
  return ids;
}

async function storeText() {
  return (await Promise.all((await packFiles(store)).map((file) => readWhole(store, file.key)))).join("");
}

async function expectNothingAfterRetention() {
  await publishPolicy(redis, { ...DEFAULT_POLICY, retentionMs: 0 });
  await drain(mover, redis);
  expect([await archiveKeys(redis), await packFiles(store)]).toEqual([[], []]);
  expect(await redis.hgetall(key("totals"))).toEqual({ bytes: "0" });
}

/** A mover whose store hands each write to `during`, as a function to call. */
const moverWith = (during) =>
  new Mover(
    { ...broker, jobs },
    Object.create(store, {
      write: { value: (...args) => during(() => store.write(...args)) },
      remove: { value: (...keys) => store.remove(...keys) },
    }),
    log,
  );

test("a paged set is a sorted set, whatever bytes its entries have", async () => {
  const run = defineScript(`${PAGED_SET_LUA}
    local set = {key = key("set"), prefix = "b ", width = 3}
    for _, neighbour in ipairs({"a ", "b- ", "c "}) do add_entry({key = set.key, prefix = neighbour, width = 3}, "abc") end
    for _, step in ipairs(list) do
      if step:sub(1, 1) == "+" then add_entry(set, step:sub(2)) else remove_entry(set, step:sub(2, 2), step:sub(3)) end
    end
    local found = {}
    for _, entry in ipairs(entries_before(set, args.bound, 10000)) do table.insert(found, (struct.unpack(">I3", entry))) end
    redis.call("DEL", set.key)
    return found`);
  const bytesOf = (entry) => Buffer.from(entry.toString(16).padStart(6, "0"), "hex");
  // Few first bytes, so that the entries with one head fill several pages.
  const entry = fc
    .tuple(fc.constantFrom(0, 32, 127, 128, 255), fc.nat(0xfffe))
    .map(([head, tail]) => head * 2 ** 16 + tail);
  const entries = fc.uniqueArray(entry, { maxLength: 600, size: "max" });
  const property = fc.asyncProperty(
    entries,
    entry,
    fc.nat(4),
    fc.boolean(),
    async (added, bound, every, isInOrder) => {
      if (isInOrder) added.sort((a, b) => a - b);
      const removed = added.filter((_, at) => at % every === 0);
      const steps = [...added.map((each) => ["+", each]), ...removed.map((each) => ["-", each])];
      const list = steps.map(([sign, each]) => Buffer.concat([Buffer.from(sign), bytesOf(each)]));
      const kept = added.filter((each) => each < bound && !removed.includes(each));
      expect(await run(redis, { bound: bytesOf(bound) }, list)).toEqual(kept.sort((a, b) => b - a));
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("an archived job takes no more of Redis than it counts, and lists cost the same with ten times the jobs", async () => {
  const queries = [{}, { status: "failed" }, { model: "tiny" }, { status: "cancelled" }];
  await storeFinished(redis, newIds(30), { status: "failed" });
  const costs = [];
  for (const count of [1000, 9000]) {
    // Jobs do not finish in the order of their ids.
    const ids = newIds(count).map((id, at) => [at + ((at * 7919) % 100), id]);
    await storeFinished(
      redis,
      ids.sort(([a], [b]) => a - b).map(([, id]) => id),
    );
    await drain(mover, redis);
    const commands = [];
    for (const query of queries) commands.push(await commandsDuring(redis, () => listed(query)));
    costs.push(commands);
  }
  for (const [at, commands] of costs[1].entries()) expect(commands).toBeLessThanOrEqual(1.15 * costs[0][at]);
  expect(await listed({ status: "failed", limit: 100 })).toHaveLength(30);

  const counted = await storedBytes(redis);
  expect(await bytesOfKeys(redis, await archiveKeys(redis))).toBeLessThanOrEqual(counted);
  expect(counted / 10_030).toBeLessThan(ARCHIVED_JOB_BYTES + 3);
  // The defaults hold 30 jobs a second for all of the retention, also in one owner's share.
  const { retentionMs, maxStoredBytes } = DEFAULT_POLICY;
  const room = FILL_LIMITS.jobs * ownersShareOf(maxStoredBytes, ["a", "b"]);
  expect((30 * (retentionMs / 1000) * counted) / 10_030).toBeLessThan(room);
  await expectNothingAfterRetention();
});

test("pages of a list pass from Redis into the store, with any filter, and hold only their owner's jobs", async () => {
  const kinds = [{}, { status: "failed" }, { model: "other/model:Q8_0" }, { owner: "lab" }];
  const all = newIds(400).map((id, at) => ({
    id,
    owner: "shop",
    status: "completed",
    model: "tiny",
    ...kinds[at % 4],
  }));
  const isRecent = (_, at) => at % 7 === 0 || at > 380;
  for (const job of all.filter((job, at) => !isRecent(job, at))) await storeFinished(redis, [job.id], job);
  await drain(mover, redis);
  for (const job of all.filter(isRecent)) await storeFinished(redis, [job.id], job);

  for (const { owner = "shop", ...filter } of kinds) {
    const found = [];
    for (let page = []; found.length === 0 || page.length > 0; found.push(...page))
      page = await listed({ ...filter, limit: 33, after: found.at(-1) }, owner);
    const matches = (job) =>
      Object.entries({ owner, ...filter }).every(([name, value]) => job[name] === value);
    expect(found).toEqual(
      all
        .filter(matches)
        .map(({ id }) => id)
        .reverse(),
    );
  }
  expect(await jobs.find("lab", all[1].id)).toBeNull();
  await expect(jobs.erase("lab", all[1].id)).rejects.toMatchObject({ status: 404 });
});

test.each(["before", "after"])(
  "a mover that dies %s its write loses nothing, and leaves no file",
  async (moment) => {
    const ids = newIds(5);
    await storeFinished(redis, ids);
    let wake;
    const turn = drain(
      moverWith(async (write) => {
        if (moment === "after") await write();
        await new Promise((resolve) => {
          wake = resolve;
        });
      }),
      redis,
    );
    await until(() => wake);
    expect(await mover.takeTurn(), "a second mover waits for the lease").toBeGreaterThan(0);
    await redis.del(key("mover-lease"));
    await drain(mover, redis);
    expect(await packFiles(store)).toHaveLength(1);

    // It was only paused, and its commit changes nothing.
    wake();
    await turn;
    expect(await listed()).toEqual(ids.toReversed());
    await expectNothingAfterRetention();
  },
);

test("a job that is deleted during a move or a rewrite stays deleted, and its bytes go", async () => {
  const ids = newIds(4);
  for (const [at, id] of ids.entries())
    await storeFinished(redis, [id], { result: { text: `secret ${at}` } });
  const doomed = [ids[1], ids[3]];
  const eraseNext = async (write) => {
    await write();
    if (doomed.length > 0) await jobs.erase("shop", doomed.shift());
  };
  await drain(moverWith(eraseNext), redis);
  expect(await listed()).toEqual([ids[2], ids[0]]);
  expect((await storeText()).match(/secret \d/g)).toEqual(["secret 0", "secret 2"]);
  for (const id of [ids[0], ids[2]]) await jobs.erase("shop", id);
  await drain(mover, redis);
  expect([await archiveKeys(redis), await packFiles(store), await storedBytes(redis)]).toEqual([[], [], 0]);
});

test("a reader of a long result goes on through its move and its pack's rewrite, and is stopped by its deletion", async () => {
  const [before, id] = newIds(2);
  const result = { text: Array.from({ length: 400_000 }, (_, at) => at).join("é") };
  await storeFinished(redis, [before]);
  await storeFinished(redis, [id], { result });
  const [reader, stopped] = [
    jobs.longResult(await jobs.get("shop", id)),
    jobs.longResult(await jobs.get("shop", id)),
  ];
  const pieces = [(await reader.next()).value];
  await drain(mover, redis);
  pieces.push((await reader.next()).value);
  await stopped.next();
  await jobs.erase("shop", before);
  await drain(mover, redis);
  expect(String(Buffer.concat([...pieces, await buffer(reader)])) === JSON.stringify(result)).toBe(true);
  await jobs.erase("shop", id);
  await expect(buffer(stopped)).rejects.toMatchObject({ status: 404 });
});

test("a pack that Redis has forgotten is erased after the retention, and no other", async () => {
  await storeFinished(redis, newIds(1));
  await drain(mover, redis);
  await redis.flushall();
  const [id] = newIds(1);
  await storeFinished(redis, [id]);
  await drain(mover, redis);
  await mover.sweepOrphans(0);
  expect(await packFiles(store)).toHaveLength(2);
  await mover.sweepOrphans(-DEFAULT_POLICY.retentionMs - 1000);
  expect(await packFiles(store)).toHaveLength(1);
  expect(await new Jobs(broker).get("shop", id)).toMatchObject({ result: { text: "a" } });
});

test("a job whose file is missing is a 503, and never a 404", async () => {
  const [id] = newIds(1);
  await storeFinished(redis, [id]);
  await drain(mover, redis);
  await rm(join(folder, "results"), { recursive: true });
  await expect(jobs.get("shop", id)).rejects.toMatchObject({ status: 503, code: "store_unavailable" });
  await expectNothingAfterRetention();
});

test("a commit that Redis is sent twice, as after a lost answer, keeps its pack", async () => {
  const ids = newIds(2);
  await storeFinished(redis, ids);
  const sendCommitsTwice =
    (method) =>
    async (...args) => {
      if (args.includes("pack")) await redis[method](...args);
      return redis[method](...args);
    };
  const repeating = new Proxy(redis, {
    get(_, name) {
      if (name === "eval" || name === "evalsha") return sendCommitsTwice(name);
      return typeof redis[name] === "function" ? redis[name].bind(redis) : redis[name];
    },
  });
  const repeater = new Mover({ ...broker, jobs, redis: repeating }, store, log);
  await drain(repeater, redis);
  expect(await listed()).toEqual(ids.toReversed());
  await jobs.erase("shop", ids[0]);
  await drain(repeater, redis);
  expect(await listed()).toEqual([ids[1]]);
});

test("the sweep for forgotten packs leaves a user's own files", async () => {
  const own = ["results/2024/pack_list-1", "results/pack_0-1"];
  for (const name of own) await store.write(name, "mine");
  await mover.sweepOrphans(-DEFAULT_POLICY.retentionMs);
  expect((await packFiles(store)).map((file) => file.key)).toEqual(own);
});

test("a job that started over and then failed still voids its earlier chunks after its move", async () => {
  const [id] = newIds(1);
  await storeFinished(redis, [id], { status: "failed" });
  await redis.hset(key("job", id), "first_chunk", 5);
  const before = await jobs.readChunks("shop", id, 2);
  await drain(mover, redis);
  expect([before.position, await jobs.readChunks("shop", id, 2)]).toEqual([5, before]);
});

test("an idle mover rests for longer than other waits do", async () => {
  await storeFinished(redis, newIds(1));
  await drain(mover, redis);
  const idle = new Mover({ ...broker, jobs }, store, log);
  const turns = vi.spyOn(idle, "takeTurn");
  const stop = new AbortController();
  const running = idle.run(stop.signal);
  await sleep(6000);
  stop.abort();
  await running;
  expect(turns).toHaveBeenCalledTimes(1);
});
