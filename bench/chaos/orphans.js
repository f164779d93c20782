// What is left in the store and in Redis once the retention has passed. Nothing should be.
import { key } from "../../dist/queue/keys.js";
import { archiveKeys } from "../../test/support/archive.js";
import { until } from "../../test/support/processes.js";

/** Past a dead mover's lease, a failed erase's next try, and the grace of a file that no record names. */
const PATIENCE_MS = 120_000;

export async function unfinishedUploads({ client, bucket }) {
  return (await client.listMultipartUploads({ Bucket: bucket })).Uploads ?? [];
}

async function leftovers({ s3, client }) {
  const { Contents = [] } = await s3.client.listObjectsV2({ Bucket: s3.bucket });
  return [
    // Beside the store's own id, every file is in a folder of the prefix.
    ...Contents.map(({ Key }) => Key).filter((name) => /\/.*\//.test(name)),
    ...(await unfinishedUploads(s3)).map(({ Key }) => `An unfinished upload of ${Key}`),
    ...(await archiveKeys(client)),
    ...(await client.keys("{plateau}:catalog:*")),
    ...(await client.keys("{plateau}:batch-*")),
    ...(await client.keys("{plateau}:*file*")),
    ...Object.entries(await client.hgetall(key("totals")))
      .filter(([, amount]) => amount !== "0")
      .map(([name, amount]) => `A total of ${amount} for ${name}`),
  ];
}

/** The pictures of a request whose API was killed are kept for ten minutes, in case that API is only slow. */
async function skipGraceOfSubmissions(client) {
  for (const id of await client.zrange(key("file-checks"), 0, -1))
    if (id.startsWith("submission_")) await client.zadd(key("file-checks"), "XX", 0, id);
}

/** Restarts the APIs with a retention that all has passed. Gives how much there was to erase, and what stayed. */
export async function orphansAfterRetention(parts) {
  const before = (await leftovers(parts)).length;
  await Promise.all(parts.apis.map((api) => api.restart(["--retention", "2s"])));
  await skipGraceOfSubmissions(parts.client);
  let orphans;
  const isClean = async () => {
    orphans = await leftovers(parts);
    return orphans.length === 0;
  };
  await until(isClean, "everything to be erased", PATIENCE_MS).catch((error) => {
    if (!orphans?.length) throw error;
  });
  return { before, orphans };
}
