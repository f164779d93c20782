// What lists, filters and the status page cost with 100,000 stored jobs, against 1,000. Both APIs run at once, and are asked by turns.
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { MODEL, storeManyJobs } from "../../test/support/many-jobs.js";
import { startFleet } from "../../test/support/service.js";
import { median } from "../median.js";

const COUNTS = [1000, 100_000];
const ROUNDS = 300;
const PATHS = [
  "/v1/jobs",
  "/v1/jobs?status=failed",
  `/v1/jobs?status=queued&model=${MODEL.name}`,
  `/v1/jobs?model=${MODEL.name}`,
  "/status/overview",
  "/status/fleet",
  "/metrics",
];

async function fill(fleet, count) {
  const redis = await connectRedis(fleet.redisUrl, "patient");
  await storeManyJobs(redis, fleet.redisUrl, "default", count);
  redis.disconnect();
}

async function millisecondsOf(fleet, path) {
  const start = performance.now();
  const { status } = await fleet.call("GET", path);
  if (status !== 200) throw new Error(`${path} answered ${status}.`);
  return performance.now() - start;
}

const fleets = await Promise.all(COUNTS.map(() => startFleet({ workers: 0 })));
try {
  for (const [index, count] of COUNTS.entries()) await fill(fleets[index], count);
  for (const path of PATHS) {
    const times = [[], []];
    for (let round = 0; round < ROUNDS; round++)
      for (const index of round % 2 ? [0, 1] : [1, 0])
        times[index].push(await millisecondsOf(fleets[index], path));
    const [few, many] = times.map(median);
    console.log(
      `${path.padEnd(36)} ${few.toFixed(1)} ms, and ${many.toFixed(1)} ms: ${(many / few).toFixed(2)}x`,
    );
  }
} finally {
  await Promise.all(fleets.map((fleet) => fleet.stop()));
}
