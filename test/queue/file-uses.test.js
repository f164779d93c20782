// What Redis keeps for the pictures of jobs, against what is counted for it.
import { afterAll, beforeEach, expect, test } from "vitest";
import { FileUses } from "../../dist/queue/file-uses.js";
import { newId } from "../../dist/queue/ids.js";
import { key } from "../../dist/queue/keys.js";
import { DEFAULT_POLICY, publishPolicy } from "../../dist/queue/policy.js";
import { workspace } from "../batch/command.js";
import { openReplica } from "../hosted/replica.js";
import { startRedis } from "../support/redis.js";

const server = await startRedis();
const redis = server.client;
const uses = new FileUses(redis);
beforeEach(() => redis.flushall());
afterAll(() => server.stop());

const newFileIds = (length) => Array.from({ length }, () => newId("file"));

async function memoryOf(pattern) {
  const sizes = (await redis.keys(pattern)).map((name) => redis.memory("USAGE", name, "SAMPLES", 0));
  return (await Promise.all(sizes)).reduce((sum, bytes) => sum + bytes, 0);
}

// Each count is just past a power of two, where Redis's tables are at their emptiest.
test.each([
  [1030, 1],
  [520, 2],
  [17, 500],
])("the notes of %i jobs with %i files each count for no less than Redis takes", async (jobs, files) => {
  for (let made = 0; made < jobs; made++)
    await uses.note({ id: newId("job"), owner: "shop", fileIds: newFileIds(files) });
  const totals = await redis.hgetall(key("totals"));
  const taken = await memoryOf(key("*file*"));
  expect(Number(totals.bytes)).toBeGreaterThanOrEqual(taken);
  expect(Number(totals.bytes)).toBeLessThan(2 * taken);
  expect(totals["bytes:shop"]).toBe(totals.bytes);
});

test("a note is counted once and given back once, however often either step is repeated", async () => {
  const fileIds = newFileIds(3);
  const [kept, gone] = ["shop", "other"].map((owner) => ({ id: newId("job"), owner, fileIds }));
  await uses.note(kept);
  const totals = await redis.hgetall(key("totals"));
  const more = { ...gone, fileIds: [...fileIds, newId("file")] };
  for (const user of [kept, more, more]) await uses.note(user);

  await expect(uses.release(gone.id, () => Promise.reject(new Error("No store")))).rejects.toThrow();
  for (const { id } of [gone, gone]) await uses.release(id, async () => {});
  expect(await redis.hgetall(key("totals"))).toEqual(totals);
  await uses.release(kept.id, async () => {});
  expect(await redis.hgetall(key("totals"))).toEqual({ bytes: "0" });
});

test("a lower retention brings a job's check forward, and leaves a submission its time", async () => {
  const HOUR_MS = 3_600_000;
  const dueIds = async () => (await uses.takeDue(20_000)).due.map(({ id }) => id);
  const [job, submission] = [newId("job"), newId("submission")];
  for (const id of [job, submission]) await uses.note({ id, owner: "shop", fileIds: newFileIds(1) }, HOUR_MS);
  expect(await dueIds()).toEqual([]);
  await publishPolicy(redis, { ...DEFAULT_POLICY, retentionMs: HOUR_MS / 2 });
  expect(await dueIds()).toEqual([job]);
  // A checker that asks for too long a wait is not given the job again at once.
  await uses.checkIn(HOUR_MS, job);
  expect(await dueIds()).toEqual([]);
});

test("the records of attachments count for no less than Redis takes", async () => {
  const { files } = await openReplica(redis, workspace().folder);
  for (const id of newFileIds(130))
    await files.attach({ id, owner: "shop", eraseAt: Date.now() + 60_000 }, Buffer.from("picture"));
  const counted = Number(await redis.hget(key("catalog", "totals"), "recordBytes"));
  expect(counted).toBeGreaterThanOrEqual(await memoryOf(key("catalog", "*")));
});
