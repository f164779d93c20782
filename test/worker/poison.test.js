// An item that kills each worker which runs it fails, and the items beside it do not.
// No lock lapses by itself here. The test ends a dead worker's locks, so a slow machine cannot cost a live one its own.
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import { tokens } from "../support/jobs.js";
import { tinyModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_FLAGS } from "../support/receiver.js";
import { plateau, startFleet } from "../support/service.js";

const PLANT = new URL("poison.js", import.meta.url).href;
const WORKER_FLAGS = ["--context", 256, "--slots", 4, "--lock-duration", "1h", "--queue", "own"];
const POISON = tokens(2, { prompt: "poison" });
const BYSTANDER = tokens(2);
const MOST_DEATHS = 6;

let fleet, redis;

// The fleet's own worker only makes the model known.
beforeAll(async () => {
  fleet = await startFleet({ apiFlags: WEBHOOK_FLAGS, workerFlags: WORKER_FLAGS });
  redis = fleet.redis.client;
  await fleet.workers[0].stop();
});
afterAll(() => fleet?.stop());

/** Leaves BullMQ's keys and the directory as they are once every lock has lapsed, and a check for stalled entries is due. */
async function lapseLocks() {
  for (const lock of await redis.keys("*:lock")) {
    const [, queue, id] = /^(.*):([^:]+):lock$/.exec(lock);
    await redis.multi().del(lock, `${queue}:stalled-check`).sadd(`${queue}:stalled`, id).exec();
    await redis.zadd(queue.replace("}:", "}:queues:"), "XX", 0, "default");
  }
}

/** Starts a worker again whenever it dies, as an orchestrator would, until no item is left. Gives how many died. */
async function deathsUntilDone(countItems) {
  const engine = ["--model", await tinyModel(), "--device", "cpu", "--threads", 1];
  for (let deaths = 0; deaths <= MOST_DEATHS; deaths++) {
    const env = { NODE_OPTIONS: `--import ${PLANT}`, POISON_TEST_ITEMS: await countItems() };
    const worker = plateau(["worker", "--redis", fleet.redisUrl, ...engine, ...WORKER_FLAGS], { env });
    onTestFinished(() => worker.kill());
    let ending;
    worker.exited.then((how) => {
      ending = how;
    });
    await until(async () => ending !== undefined || (await countItems()) === 0);
    if (ending === undefined) return worker.stop().then(() => deaths);
    expect(ending, worker.output()).toBe("SIGKILL");
    await lapseLocks();
  }
  throw new Error(`Over ${MOST_DEATHS} workers died.`);
}

const openEntries = (queue) => queue.getJobCountByTypes("waiting", "active");

/** A batch whose rows are all in Redis. `rowsLeft` counts those that have no result. */
async function queueBatch(bodies) {
  const { id } = await fleet.submitBatch(bodies);
  const rowsLeft = async () =>
    (await redis.hmget(`{plateau}:batch-rows:${id}`, ...bodies.keys())).filter(Boolean).length;
  await until(async () => (await rowsLeft()) === bodies.length);
  return { id, rowsLeft };
}

test("a job fails after five workers, and the jobs and rows beside it complete", async () => {
  const receiver = await startReceiver();
  onTestFinished(() => receiver.close());
  const queue = bullmqAt(fleet.redisUrl).queue("own");
  const own = await queue.add("n", BYSTANDER);
  const batch = await queueBatch([BYSTANDER]);
  const bystander = await fleet.submit(BYSTANDER);
  const poison = await fleet.submit(POISON, { webhook_url: receiver.url });
  const countItems = async () =>
    (await openEntries(queue)) + (await batch.rowsLeft()) + (await redis.zcard("{plateau}:deadlines"));

  expect(await deathsUntilDone(countItems)).toBe(5);
  expect((await fleet.finished(poison.id)).error.code).toBe("worker_lost");
  expect(JSON.parse((await receiver.heard(poison.id))[0].body).type).toBe("job.failed");
  const beside = await fleet.finished(bystander.id);
  expect(beside.status).toBe("completed");
  expect(beside.attempts).toBeGreaterThan(2);
  expect((await fleet.finishedBatch(batch.id))[0].status_code).toBe(200);
  expect(await own.getState()).toBe("completed");
});

test("a batch row fails alone", async () => {
  const batch = await queueBatch([BYSTANDER, POISON, BYSTANDER]);
  expect(await deathsUntilDone(batch.rowsLeft)).toBe(5);
  const rows = await fleet.finishedBatch(batch.id);
  const endings = rows.map(({ status_code, body }) => body.error?.code ?? status_code);
  expect(endings).toEqual([200, "worker_lost", 200]);
});

test("a control call has one attempt, and none after its deadline", async () => {
  const queue = bullmqAt(fleet.redisUrl).queue("control.tiny", { prefix: "{plateau}" });
  const countCalls = () => openEntries(queue);
  const answer = fleet.call("POST", "/tokenize", { prompt: "poison" });
  await until(countCalls);
  expect(await deathsUntilDone(countCalls)).toBe(1);
  expect(await answer).toMatchObject({ status: 500, body: { error: { code: "worker_lost" } } });

  // As an API process leaves one when it dies.
  const call = { v: 1, op: "tokenize", text: "poison", addSpecialTokens: false };
  await queue.add("tokenize", call, { jobId: `call_${"0".repeat(32)}`, timestamp: Date.now() - 121_000 });
  expect(await deathsUntilDone(countCalls)).toBe(0);
});
