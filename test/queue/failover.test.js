// The primary is replaced under a running fleet, and every part finds the new one.
import { expect, onTestFinished, test } from "vitest";
import { RedisPair, startMovingAddress, startSentinel } from "../support/failover.js";
import { cancelJob, longFlags, longModel, readJob, startEndless, tokens } from "../support/jobs.js";
import { freePort, until } from "../support/processes.js";
import { startReceiver, WEBHOOK_FLAGS } from "../support/receiver.js";
import { startFleet } from "../support/service.js";

async function started(starting) {
  const part = await starting;
  onTestFinished(() => (part.stop ?? part.close).call(part));
  return part;
}

async function expectToOutlast(pair, url, failOver) {
  const receiver = await started(startReceiver());
  const fleet = await started(
    startFleet({
      model: await longModel(),
      redisUrl: url,
      apiFlags: WEBHOOK_FLAGS,
      workerFlags: longFlags(2),
      env: { PLATEAU_REDIS_TIMEOUT: "3s" },
    }),
  );
  const finished = await fleet.run(tokens(3));
  const running = await startEndless(fleet);
  await pair.holdWrites();
  await failOver();

  await until(async () => (await fleet.call("GET", "/readyz")).status === 200);
  const next = await fleet.submit(tokens(3), { webhook_url: receiver.url });
  expect(JSON.parse((await receiver.heard(next.id))[0].body).type).toBe("job.completed");
  expect(await pair.primary.client.exists(`{plateau}:job:${next.id}`)).toBe(1);
  expect((await fleet.call("POST", "/tokenize", { prompt: "a" })).body.tokens).toEqual([97]);
  expect(await readJob(fleet, finished.id)).toEqual(finished);
  // Both the API and the worker listen for notices there.
  await until(async () => (await pair.primary.client.pubsub("NUMSUB", "{plateau}:notices"))[1] === 2);
  // The job ran on through the failover.
  expect(await cancelJob(fleet, running.id)).toMatchObject({ attempts: 1, memory: { retained_bytes: 0 } });
}

test("behind one address, the primary becomes a replica", async () => {
  const pair = await started(RedisPair.start());
  const address = await started(startMovingAddress(pair));
  await expectToOutlast(pair, address.url, async () => {
    await pair.replica.client.replicaof("NO", "ONE");
    await pair.primary.client.replicaof("127.0.0.1", new URL(pair.replica.url).port);
    await pair.releaseWrites(pair.primary);
    // The address lags, as DNS does, so clients first come back to the replica.
    const connections = async () =>
      /total_connections_received:(\d+)/.exec(await pair.primary.client.info())[1];
    const before = Number(await connections());
    await until(async () => (await connections()) > before + 20);
    pair.swap();
  });
});

test("behind one address, the primary goes silent", async () => {
  const pair = await started(RedisPair.start());
  const address = await started(startMovingAddress(pair));
  await expectToOutlast(pair, address.url, async () => {
    pair.primary.pause();
    await pair.replica.client.replicaof("NO", "ONE");
    pair.swap();
  });
});

test("a Sentinel replaces a dead primary, with passwords, and with another Sentinel down", async () => {
  const password = "p@ss/word";
  const pair = await started(RedisPair.start(password));
  const sentinel = await started(startSentinel(pair, { downAfterMs: 2000, password }));
  const secret = encodeURIComponent(password);
  const hosts = `127.0.0.1:${await freePort()},127.0.0.1:${sentinel.port}`;
  await expectToOutlast(
    pair,
    `redis+sentinel://:${secret}@${hosts}/jobs?sentinelPassword=${secret}`,
    async () => {
      await pair.primary.kill();
      await sentinel.failedOver();
    },
  );
});

test("a write that the primary holds does not block the steps of a failover", async () => {
  const pair = await started(RedisPair.start());
  await pair.holdWrites();
  const held = pair.primary.client.set("held", 1);
  await pair.holdWrites();
  expect(await Promise.race([held, "still held"])).toBe("still held");
  await pair.releaseWrites(pair.primary);
  expect(await held).toBe("OK");
});
