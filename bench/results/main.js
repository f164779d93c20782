// What finished jobs cost once they are in the store: `index` for Redis's bytes and the rate of moves, `mix` for a
// small --max-stored under load, and `readers` for the API's memory.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { pino } from "pino";
import { integer, size } from "../../dist/cli/flags.js";
import { formatBytes } from "../../dist/protocol/units.js";
import { openBroker } from "../../dist/queue/broker.js";
import { Jobs } from "../../dist/queue/job/jobs.js";
import { Mover } from "../../dist/queue/mover/mover.js";
import { DEFAULT_POLICY, FILL_LIMITS, publishPolicy } from "../../dist/queue/policy.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { openFileStore } from "../../dist/store/backends/open.js";
import { drain, newIds, packFiles, storeFinished } from "../../test/support/archive.js";
import { storedBytes } from "../../test/support/jobs.js";
import { commandsDuring, startRedis } from "../../test/support/redis.js";
import { startS3 } from "../../test/support/s3.js";
import { runMix } from "./mix.js";
import { runReaders } from "./readers.js";

const JOBS_PER_ROUND = 2560;
const RESULT = { text: "x".repeat(1024) };

async function secondsOf(action) {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
}

/** Redis has its default settings, and syncs every write. */
async function measureIndex({ jobs: count }, location) {
  const server = await startRedis();
  const redis = await connectRedis(server.url, "patient");
  const store = await openFileStore(location);
  const broker = await openBroker(redis, { store });
  const mover = new Mover({ ...broker, jobs: new Jobs(broker) }, store, pino());
  const usedBytes = async () => {
    const info = await redis.info("memory");
    const read = (name) => Number(new RegExp(`^${name}:(\\d+)`, "m").exec(info)[1]);
    return read("used_memory") - read("mem_clients_normal") - read("mem_aof_buffer");
  };
  try {
    const round = async (jobs) => {
      await storeFinished(redis, newIds(jobs), { result: RESULT });
      return secondsOf(() => drain(mover, redis));
    };
    // The first job loads the scripts.
    await round(1);
    const before = await usedBytes();
    let seconds = 0;
    for (let done = 0; done < count; done += JOBS_PER_ROUND)
      seconds += await round(Math.min(JOBS_PER_ROUND, count - done));
    const [real, counted] = [((await usedBytes()) - before) / count, (await storedBytes(redis)) / count];
    const { maxStoredBytes, retentionMs } = DEFAULT_POLICY;
    const list = async () => {
      for await (const _ of new Jobs(broker).list("shop", { limit: 20 }));
    };
    console.log(`${count} jobs with idempotency keys, in ${(await packFiles(store)).length} packs`);
    console.log(`Bytes of Redis for each: ${real.toFixed(1)}, counted as ${counted.toFixed(1)}`);
    console.log(
      `Jobs a second that the defaults hold: ${((FILL_LIMITS.jobs * maxStoredBytes) / counted / (retentionMs / 1000)).toFixed(1)}`,
    );
    console.log(`Redis commands for a page of 20: ${await commandsDuring(redis, list)}`);
    console.log(`Jobs moved a second: ${Math.round(count / seconds)}`);
    await publishPolicy(redis, { ...DEFAULT_POLICY, retentionMs: 0 });
    console.log(`Jobs erased a second: ${Math.round(count / (await secondsOf(() => drain(mover, redis))))}`);
  } finally {
    broker.notices.close();
    redis.disconnect();
    await server.stop();
  }
}

async function measureMix({ maxStored, times }, store) {
  const { results, bytes, packs, mostInRedis, leftInRedis } = await runMix({ maxStored, times, store });
  console.log(
    `${results} results of ${formatBytes(bytes)} in ${packs} packs: none refused, all read back the same`,
  );
  console.log(
    `Counted in Redis: ${formatBytes(mostInRedis)} at most, and ${formatBytes(leftInRedis)} at the end`,
  );
}

async function measureReaders({ readers, bytes }, store) {
  for (const { route, start, peak } of await runReaders({ readers, bytes, store }))
    console.log(
      `${readers} readers, ${route}: the API rose from ${formatBytes(start)} to ${formatBytes(peak)}`,
    );
}

const program = new Command("results");
const define = (name, measure) =>
  program
    .command(name)
    .option("--s3", "use a SeaweedFS on loopback, and not a folder")
    .action(async (settings) => {
      const folder = await mkdtemp(join(tmpdir(), "plateau-results-"));
      const s3 = settings.s3 && (await startS3());
      try {
        await measure(settings, s3 ? s3.location() : folder);
      } finally {
        await s3?.stop();
        await rm(folder, { recursive: true, force: true });
      }
    });

define("index", measureIndex).option("--jobs <n>", "finished jobs", integer(1), 200_000);
define("mix", measureMix)
  .option("--max-stored <size>", "the API's flag", size, 16 * 2 ** 20)
  .option("--times <n>", "how many times that to store", integer(1), 20);
define("readers", measureReaders)
  .option("--readers <n>", "readers of one result at once", integer(1), 200)
  .option("--bytes <size>", "the result's size", size, 16 * 2 ** 20);
await program.parseAsync();
