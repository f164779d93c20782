// How many commands an API and a worker send Redis: while idle, and for each one-token job of 1 and of 200 owners.
// Commands inside scripts count too. It times nothing, so it may run on a busy machine.
import { setTimeout as sleep } from "node:timers/promises";
import { tokens } from "../../test/support/jobs.js";
import { commandsDuring } from "../../test/support/redis.js";
import { callerFor, startFleet } from "../../test/support/service.js";

const IDLE_SECONDS = 20;
const JOBS = 1000;
const SENDERS = 20;
const owners = Array.from({ length: 200 }, (_, index) => `owner-${index}`);

const fleet = await startFleet({
  apiFlags: owners.flatMap((name) => ["--api-key", `${name}=${name}-secret`]),
});
try {
  const { client } = fleet.redis;
  const idle = await commandsDuring(client, () => sleep(1000 * IDLE_SECONDS));
  console.log(`Idle: ${(idle / IDLE_SECONDS).toFixed(1)} commands a second`);
  for (const [ownerCount, senders] of [
    [1, 1],
    [1, SENDERS],
    [owners.length, SENDERS],
  ]) {
    const callers = owners.slice(0, ownerCount).map((name) => callerFor(fleet.url, `${name}-secret`));
    let sent = 0;
    const send = async () => {
      while (sent < JOBS) await callers[sent++ % ownerCount].run(tokens(1));
    };
    const commands = await commandsDuring(client, () => Promise.all(Array.from({ length: senders }, send)));
    console.log(
      `${ownerCount} owners, ${senders} jobs at a time: ${(commands / JOBS).toFixed(0)} commands a job`,
    );
  }
} finally {
  await fleet.stop();
}
