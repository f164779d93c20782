// The memory of an API while many clients read one long result from the store, beside as many who have stalled.
import { deepStrictEqual } from "node:assert";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { moveAll, newIds, storeFinished } from "../../test/support/archive.js";
import { digestOf, open, peaksDuring, times } from "../../test/support/heavy.js";
import { startFleet } from "../../test/support/service.js";

/** Throws unless every reader gets what Redis gave. The second API has a store of its own. */
export async function runReaders({ readers, bytes, store }) {
  const fleet = await startFleet({ workers: 0 });
  const redis = await connectRedis(fleet.redisUrl, "patient");
  try {
    if (store) await fleet.api.restart(["--store", store]);
    const [id] = newIds(1);
    const path = `/v1/jobs/${id}`;
    await storeFinished(redis, [id], { owner: "default", result: { text: "0123456789".repeat(bytes / 10) } });
    const expected = await digestOf(await open(fleet, path));
    await moveAll(redis);
    const figures = [];
    for (const [route, api] of [
      ["from its store", fleet.api],
      ["through another API", await fleet.addApi()],
    ]) {
      const { start, peak } = await peaksDuring({ api: api.pid }, async () => {
        const stalled = await times(readers, () => open(api, path));
        deepStrictEqual(
          await times(readers, async () => digestOf(await open(api, path))),
          Array(readers).fill(expected),
        );
        for (const response of stalled) response.destroy();
      }).catch((cause) =>
        Promise.reject(new Error(`Reading ${route} failed. ${api.output().slice(-2000)}`, { cause })),
      );
      figures.push({ route, start: start.api, peak: peak.api, bytes: expected.bytes });
    }
    return figures;
  } finally {
    redis.disconnect();
    await fleet.stop();
  }
}
