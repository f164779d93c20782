// The records of files and batches, as several replicas share them through one Redis and one store.
import { utimesSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { keepErasingAttachments } from "../../dist/hosted/attachments.js";
import { locateFile } from "../../dist/hosted/files.js";
import { isLeaseLost, renewAndTake, reportCounts } from "../../dist/hosted/lease.js";
import { RowStore } from "../../dist/hosted/row-store.js";
import { openBroker } from "../../dist/queue/broker.js";
import { FileUses } from "../../dist/queue/file-uses.js";
import { newId } from "../../dist/queue/ids.js";
import { Jobs } from "../../dist/queue/job/jobs.js";
import { key } from "../../dist/queue/keys.js";
import { workspace } from "../batch/command.js";
import { storeFinished } from "../support/archive.js";
import { times } from "../support/heavy.js";
import { until } from "../support/processes.js";
import { commandsDuring, startRedis } from "../support/redis.js";
import { DAY_MS, openReplica, storedKeys } from "./replica.js";

let server, redis, folder;
const open = (options) => openReplica(redis, folder, options);
const idsOf = ({ items }) => items.map(({ id }) => id);
const ENDED = { status: "completed", endedAt: Date.now() };

beforeAll(async () => {
  server = await startRedis();
  redis = server.client;
});
beforeEach(async () => {
  folder = workspace().folder;
  await redis.flushall();
});
afterAll(() => server?.stop());

async function catalogContents() {
  const read = async (name) =>
    (await redis.type(name)) === "hash" ? redis.hgetall(name) : redis.zrange(name, 0, -1, "WITHSCORES");
  const names = await redis.keys(key("catalog", "*"));
  return Object.fromEntries(await Promise.all(names.map(async (name) => [name, await read(name)])));
}

test("a page costs the same with ten times the files and batches, and reads nothing from the store", async () => {
  let storeCalls = 0;
  const { files, batches, addFile, addBatch } = await open({ beforeCall: () => storeCalls++ });
  const add = async (owner) => addBatch(await addFile({ owner }), ENDED);
  await times(25, () => add("shop"));
  const costs = [];
  for (const count of [0, 225]) {
    await times(count, (index) => add(index % 2 ? "shop" : "other"));
    storeCalls = 0;
    const list = async () => {
      expect((await batches.page("shop", { limit: 20 })).items).toHaveLength(20);
      expect((await files.page("shop", { limit: 20, purpose: "batch" })).items).toHaveLength(20);
      expect((await files.page("shop", { limit: 20, purpose: "vision" })).items).toEqual([]);
    };
    costs.push([await commandsDuring(redis, list), storeCalls]);
  }
  expect(costs).toEqual([costs[0], [costs[0][0], 0]]);
});

test("pages go both ways, leave out what is due, and stay within one owner's list", async () => {
  const { files, addFile } = await open();
  const ids = [];
  for (let index = 0; index < 9; index++) {
    const file = await addFile(index % 3 === 0 ? {} : { eraseAt: 1 });
    if (index % 3 === 0) ids.push(file.id);
  }
  for (const owner of ["sho", "shop.", "shop2"]) await addFile({ owner });
  expect(await files.page("shop", { limit: 2 })).toMatchObject({
    items: [{ id: ids[2] }, { id: ids[1] }],
    hasMore: true,
  });
  expect(await files.page("shop", { limit: 2, order: "asc", after: ids[0] })).toMatchObject({
    hasMore: false,
  });
  expect(idsOf(await files.page("shop", { limit: 9, order: "asc", after: " " }))).toEqual(ids);
  expect(idsOf(await files.page("shop", { limit: 9, after: "\uffff" }))).toEqual(ids.toReversed());
  expect(idsOf(await files.page("shop", { limit: 9, purpose: "batch shop2" }))).toEqual([]);
});

test("an emptied Redis gets the same catalog from the store, even if it is emptied again meanwhile", async () => {
  const { files, batches, addFile, addBatch } = await open();
  const [kept, deleted] = [await addFile({ idempotency: { name: "n", fingerprint: "f" } }), await addFile()];
  await batches.update(await addBatch(deleted), { status: "in_progress" });
  await batches.update(await addBatch(kept), ENDED);
  await files.erase(deleted.id);
  const before = await catalogContents();
  await redis.flushall();
  let lists = 0;
  const next = await open({ beforeCall: (method) => method === "list" && ++lists === 2 && redis.flushall() });
  expect(idsOf(await next.files.page("shop", { limit: 9 }))).toEqual([kept.id]);
  expect(await catalogContents()).toEqual(before);
});

test("a record that a failover of Redis has lost is found in the store, and only by its owner", async () => {
  const { files, addFile } = await open();
  const file = await addFile();
  await redis.del(await redis.keys(key("catalog", "*")));
  await expect(files.find("other", file.id)).rejects.toMatchObject({ status: 404 });
  expect(await files.find("shop", file.id)).toEqual(file);
  expect(await locateFile(redis, "shop", file.id)).toMatchObject({
    bytes: 4,
    key: `files/${file.id}/content`,
  });
  expect(await locateFile(redis, "other", file.id)).toBeUndefined();
  await expect(files.find("shop", "../folder.json")).rejects.toMatchObject({ status: 404 });
});

test("a file that a restored Redis lacks keeps its content when a batch is done with it", async () => {
  const { files, addFile } = await open();
  const file = await addFile();
  await redis.del(await redis.keys(key("catalog", "*")));
  await files.removeIfUnused(file.id);
  expect(await text(await files.open(await files.find("shop", file.id)))).toBe("rows");
});

test("a record of a newer format is named, and is neither served nor erased", async () => {
  const { store, files, sweep, errors } = await open({ retentionMs: 1, batchLease: 0 });
  const id = newId("file");
  await store.write(`files/${id}/record.json`, JSON.stringify({ v: 3, id }));
  await sweep();
  expect(errors[0]).toContain(`The record of ${id} has format version 3`);
  await expect(files.find("shop", id)).rejects.toMatchObject({ code: "unknown_format" });
  expect(await storedKeys(folder)).toHaveLength(1);
});

test("of two replicas that change one batch, both end with the change that reached the store first", async () => {
  const [one, other] = [await open(), await open()];
  const batch = await one.addBatch(await one.addFile());
  const cancelling = await one.batches.update(batch, { status: "cancelling" });
  const cancelled = await one.batches.update(cancelling, { status: "cancelled" });
  expect(await other.batches.update(batch, { status: "in_progress" })).toEqual(cancelled);
  expect(await other.batches.find("shop", batch.id)).toEqual(cancelled);
});

test("Redis refuses each step of a replica whose lease another has taken", async () => {
  const { catalog, addFile, addBatch } = await open();
  const { id: batch } = await addBatch(await addFile());
  const take = (holder, forMs, held) => catalog.run(renewAndTake, { holder, forMs }, held);
  const rows = new RowStore(redis, batch);
  const put = (lease) =>
    rows.put(lease, [{ index: 0, json: "{}" }], { owner: "shop", model: "m", pending: 1, keepMs: DAY_MS });
  expect(await take("paused", 0)).toEqual([[], [batch]]);
  const lease = { batch, holder: "paused" };
  await put(lease);
  expect(await take("next", DAY_MS)).toEqual([[], [batch]]);
  expect(await take("third", DAY_MS)).toEqual([[], []]);
  expect(await take("paused", DAY_MS, [batch, "paused", DAY_MS])).toEqual([["lost"], []]);
  const steps = [put(lease), rows.forget(lease, [0], 0), rows.close(lease), reportCounts(redis, lease, {})];
  for (const { reason } of await Promise.allSettled(steps)) expect(reason).toSatisfy(isLeaseLost);
  expect(await rows.isOpen()).toBe(true);
});

test("an Idempotency-Key is free as soon as its file is due", async () => {
  const { files, addFile } = await open();
  const idempotency = { name: "n", fingerprint: "f" };
  await addFile({ idempotency, eraseAt: 1 });
  expect(await files.readByKey(idempotency)).toBeUndefined();
  const next = await addFile({ idempotency });
  expect(await files.readByKey(idempotency)).toEqual(next);
});

test("the limits hold across replicas, and a dead replica's upload stops counting", async () => {
  const limits = { maxStoredFiles: 100, maxOpenBatches: 3 };
  const replicas = [await open(limits), await open({ ...limits, batchLease: 50 })];
  const file = await replicas[0].addFile();
  const made = await Promise.allSettled(
    Array.from({ length: 8 }, (_, at) => replicas[at % 2].addBatch(file)),
  );
  expect(made.map(({ reason }) => reason?.code).sort()).toEqual([
    ...Array(5).fill("too_many_batches"),
    ...Array(3),
  ]);

  const reserve = ({ files }, bytes) =>
    files.reserve(newId("file"), "shop", bytes).then(
      () => true,
      ({ code }) => code,
    );
  expect(await reserve(replicas[0], 46)).toBe(true);
  expect(await reserve(replicas[0], 51)).toBe("file_storage_full");
  expect(await reserve(replicas[1], 50)).toBe(true);
  await until(async () => (await reserve(replicas[0], 50)) === true);
  expect(await reserve(replicas[0], 1)).toBe("file_storage_full");
});

test("records that would fill Redis are refused, and one owner leaves room for another", async () => {
  const { addFile } = await open({ owners: ["shop", "other"] });
  const filename = "x".repeat(2 ** 19);
  for (let count = 0; count < 14; count++) await addFile({ filename });
  await expect(addFile({ filename })).rejects.toThrow(/records of the files and batches of the owner "shop"/);
  await addFile({ filename, owner: "other" });
});

test("a lower retention applies to what is stored, and an open batch keeps its input", async () => {
  const { batches, files, addFile, addBatch } = await open();
  const hourAgo = Date.now() - 3_600_000;
  const [input, fresh] = [await addFile({ createdAt: hourAgo }), await addFile()];
  const attached = await files.attach(
    { id: newId("file"), owner: "shop", eraseAt: Date.now() + DAY_MS },
    Buffer.from("a"),
  );
  const running = await addBatch(input);
  const ended = await batches.update(await addBatch(input), { ...ENDED, endedAt: hourAgo });

  const lower = await open({ retentionMs: 600_000 });
  expect(lower.files.objectOf(fresh).expires_at).toBe(Math.floor(fresh.createdAt / 1000) + 600);
  for (const [records, { id }] of [
    [lower.files, input],
    [lower.files, attached],
    [lower.batches, ended],
  ])
    await expect(records.find("shop", id)).rejects.toMatchObject({ status: 404 });
  await lower.sweep();
  const whole = ({ id }) => [`files/${id}/content`, `files/${id}/record.json`];
  const left = [
    `batches/${running.id}/record.json`,
    `files/${input.id}/content`,
    ...whole(fresh),
    ...whole(attached),
  ];
  expect(await storedKeys(folder)).toEqual(left);
});

test("a sweep erases old orphans, and spares new ones and an upload in progress", async () => {
  const { store, files, sweep } = await open();
  const [old, recent, uploading] = [1, 2, 3].map(() => newId("file"));
  const keys = [
    `batches/${newId("batch")}/results.7.jsonl`,
    ...[old, recent, uploading].map((id) => `files/${id}/content`),
  ];
  await files.reserve(uploading, "shop", 1);
  for (const each of keys) {
    await store.write(each, "x");
    if (!each.includes(recent)) utimesSync(join(folder, each), 0, 0);
  }
  await sweep();
  expect(await storedKeys(folder)).toEqual(keys.slice(2));
});

test("after a kill at any call of an erasure, the next sweep leaves nothing in the store or the catalog", async () => {
  const expired = { retentionMs: 1, batchLease: 0 };
  let kills = 0;
  for (let isKilled = true; isKilled; kills++) {
    const { batches, addFile, addBatch } = await open();
    await batches.update(await addBatch(await addFile()), ENDED);
    let calls = 0;
    const dying = await open({
      ...expired,
      beforeCall: () => calls++ >= kills && Promise.reject(new Error("killed")),
    });
    isKilled = await dying.sweep().then(
      () => false,
      () => true,
    );
    const next = await open(expired);
    const leftBySweep = () => next.sweep().then(() => storedKeys(folder));
    await until(async () => (await leftBySweep()).length === 0, `kill ${kills} to be mended`);
    expect(await catalogContents()).toEqual({});
  }
  expect(kills).toBeGreaterThan(8);
});

test("a replica with another store is refused until the catalog is empty, or its key is deleted", async () => {
  const [first, stranger] = [await open(), await openReplica(redis, workspace().folder)];
  const list = async ({ files }) => idsOf(await files.page("shop", { limit: 9 }));
  const file = await first.addFile();
  await expect(list(stranger)).rejects.toMatchObject({ status: 503, code: "wrong_store" });
  await redis.del(key("catalog"));
  expect(await list(stranger)).toEqual([]);
  expect(await list(first)).toEqual([file.id]);
});

test("Redis keeps no note of a job that names only uploads, which have a retention of their own", async () => {
  const [replica, broker, stop] = [await open(), await openBroker(redis), new AbortController()];
  const [file, id] = [await replica.addFile(), newId("job")];
  await storeFinished(redis, [id], { status: "failed" });
  await new FileUses(redis).note({ id, owner: "shop", fileIds: [file.id] }, 0);
  const checking = keepErasingAttachments({ ...replica, ...broker, jobs: new Jobs(broker) }, stop.signal);
  onTestFinished(() => {
    stop.abort();
    return checking.finally(() => broker.notices.close());
  });
  const notes = ["job-files", "file-uses", "file-checks"].map((name) => key(name));
  await until(async () => (await redis.exists(notes)) === 0, "the notes to go");
  expect(await replica.files.find("shop", file.id)).toEqual(file);
});
