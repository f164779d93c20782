// The files and batches of each release open from its data folder alone, in place or copied to S3.
// stored-service.test.js runs the half-done batches to their end.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { ResultLog } from "../../dist/hosted/result-log.js";
import { key } from "../../dist/queue/keys.js";
import { S3Backend } from "../../dist/store/backends/s3.js";
import { StoreError } from "../../dist/store/file-store.js";
import { parseJsonl, workspace } from "../batch/command.js";
import { DAY_MS, openReplica } from "../hosted/replica.js";
import { startRedis } from "../support/redis.js";
import { startS3 } from "../support/s3.js";
import { readShown } from "./restore.js";
import { RELEASES } from "./scenario.js";
import { copyFolder, filesUnder, fixturePath, shiftTimes } from "./snapshot.js";

const retentionMs = 4 * DAY_MS;
let server, redis;

beforeAll(async () => {
  server = await startRedis();
  redis = server.client;
});
afterAll(() => server?.stop());

describe.each(RELEASES)("release $number", (release) => {
  const { shift, openBatchId } = readShown(release);

  async function restore() {
    const { folder } = workspace();
    copyFolder(fixturePath(release, "data/batches"), folder, (text) => shiftTimes(text, shift));
    await redis.flushall();
    return folder;
  }

  const contentsOf = (folder) =>
    new Map(filesUnder(folder).map((name) => [name, readFileSync(join(folder, name))]));

  async function expectWhole({ files, batches, store, errors }, contents) {
    const recordsIn = (kind) =>
      [...contents].flatMap(([name, bytes]) =>
        name.startsWith(kind) && name.endsWith("record.json") ? JSON.parse(bytes) : [],
      );
    const page = { limit: 100, order: "asc" };
    const [oldFiles, oldBatches] = [recordsIn("files/"), recordsIn("batches/")];
    const listed = (await files.page("shop", page)).items;
    expect(listed).toMatchObject(oldFiles.map(({ v, ...record }) => record));
    for (const file of listed)
      expect(await buffer(await files.open(file))).toEqual(contents.get(`files/${file.id}/content`));
    expect((await batches.page("shop", page)).items).toMatchObject(
      oldBatches.map(({ v, eraseAt, ...record }) => record),
    );

    const open = oldBatches.filter(({ eraseAt }) => eraseAt === null);
    expect(await redis.zrange(key("catalog", "leases"), 0, -1)).toEqual(open.map(({ id }) => id));
    const log = await ResultLog.open(
      { store, dataDir: workspace().folder },
      await batches.find("shop", openBatchId),
    );
    await log[Symbol.asyncDispose]();
    expect(log.tally.completed).toBe(
      parseJsonl(String(contents.get(`batches/${openBatchId}/progress.jsonl`))).length - 1,
    );
    expect(errors).toEqual([]);
  }

  test("after a kill at any call of the store, the next API opens all of it, and no file has changed", async () => {
    const folder = await restore();
    const contents = contentsOf(folder);
    let kills = 0;
    for (let isKilled = true; isKilled; kills++) {
      await redis.flushall();
      let calls = 0;
      const beforeCall = () =>
        calls++ >= kills && Promise.reject(new StoreError("store_unavailable", "killed"));
      const dying = await openReplica(redis, folder, { retentionMs, beforeCall });
      isKilled = await dying.files.page("shop", { limit: 1 }).then(
        () => false,
        ({ message }) => message === "killed",
      );
      await expectWhole(await openReplica(redis, folder, { retentionMs }), contents);
    }
    expect(kills).toBeGreaterThan(10);
    await (await openReplica(redis, folder, { retentionMs })).sweep();
    expect(contentsOf(folder)).toEqual(contents);
  });

  if (release.number < 2) return;

  test("a copy of the folder in S3 opens whole", async () => {
    const contents = contentsOf(await restore());
    const s3 = await startS3();
    onTestFinished(s3.stop);
    const bucket = new S3Backend(s3.location(), {});
    for (const [name, bytes] of contents) await bucket.write(name, bytes);
    await expectWhole(await openReplica(redis, bucket.location, { retentionMs }), contents);
  });
});
