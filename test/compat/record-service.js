// Gives release 1's service work in every state, kills it, and saves its Redis and data folder.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import * as scenario from "./scenario.js";
import { copyFolder, dumpRedis, FIXTURES } from "./snapshot.js";

const { API_KEY, completion } = scenario;

function batchRows(count) {
  return Array.from({ length: count }, (_, at) => ({
    custom_id: `row-${at}`,
    ...completion(`Row ${at}`, scenario.ROW_TOKENS),
  }));
}

/** Lets a paused worker run for a moment at a time, until `holds`. */
async function stepUntil(worker, holds) {
  for (let steps = 0; !(await holds()); steps++) {
    assert(steps < 400, `Never reached: ${holds}`);
    worker.resume();
    await sleep(1);
    worker.pause();
    await sleep(150);
  }
}

/** Jobs and a batch that have ended, as the API shows them. */
async function finishSome({ fleet, batches, receiver, until }) {
  const post = async (job, headers) => (await fleet.call("POST", "/v1/jobs", job, headers)).body.id;
  const streamed = completion("Once", 4);
  streamed.body.stream = true;
  const ids = {
    completed: await post(scenario.IDEMPOTENT_JOB, { "idempotency-key": scenario.IDEMPOTENCY_KEY }),
    streamed: await post(streamed),
    failed: await post(completion("Too long", 5000)),
    cancelled: await post(completion("Never mind", 4000)),
    delivered: await post({ ...completion("Delivered", 2), webhook_url: `${receiver.url}/up` }),
    retrying: await post({ ...completion("Retrying", 2), webhook_url: `${receiver.url}/down` }),
  };
  await fleet.call("POST", `/v1/jobs/${ids.cancelled}/cancel`);
  const jobs = {};
  for (const [name, id] of Object.entries(ids)) {
    jobs[name] = await until(async () => {
      const job = await fleet.finished(id);
      return job.webhook?.attempts.length !== 0 && job;
    });
  }
  const rows = [...batchRows(2), { custom_id: "bad", ...completion("Bad", -1) }];
  const batch = await batches.ended((await batches.create(rows)).id);
  const output = await batches.download(batch.output_file_id);
  const errors = await batches.download(batch.error_file_id);
  return { jobs, finishedBatch: { batch, output, errors } };
}

/** Leaves a batch with rows on disk, rows finished in Redis and rows to do, and jobs at each stage. */
async function interrupt({ fleet, batches, receiver, producer }) {
  const [worker] = fleet.workers;
  const redis = fleet.redis.client;
  worker.pause();
  const webhook_url = `${receiver.url}/batch`;
  const { id } = await batches.create(batchRows(scenario.HOSTED_ROWS), { webhook_url });
  await batches.when(id, ({ status }) => status === "in_progress");
  await stepUntil(worker, async () => (await batches.resultsSoFar(id)).length >= 3);
  await fleet.api.kill();

  const inOutbox = await producer.submit({ ...completion("Owed", 2), webhook_url: `${receiver.url}/up` });
  const running = await producer.submit(completion("Running", scenario.RUNNING_JOB_TOKENS));
  await stepUntil(worker, async () => (await producer.get(inOutbox.id)).status === "completed");
  await stepUntil(worker, () => redis.hlen(`{plateau}:batch-results:${id}`));
  await stepUntil(worker, async () => (await producer.get(running.id)).status === "in_progress");
  await worker.kill();
  assert((await redis.hlen(`{plateau}:batch-rows:${id}`)) > 10, "Too few rows are left. Record again.");

  const waiting = [
    await producer.submit({ ...completion("Soon", 3), priority: 1, webhook_url: `${receiver.url}/up` }),
    await producer.submit({ ...completion("Later", 5), priority: 10, metadata: { order: "18" } }),
  ];
  return { openBatchId: id, inOutbox: await producer.get(inOutbox.id), runningId: running.id, waiting };
}

export async function recordService(release, save) {
  const receiver = await release.startReceiver(({ path }) => (path === "/down" ? 503 : 200));
  const fleet = await release.startFleet({
    apiFlags: scenario.API_FLAGS,
    workerFlags: scenario.ENGINE_FLAGS,
    key: API_KEY,
  });
  const producer = await release.Producer.connect({ redis: fleet.redisUrl, owner: scenario.OWNER });
  try {
    const batches = release.batchesAt(fleet.url, API_KEY);
    const parts = { fleet, batches, receiver, producer, until: release.until };
    const finished = await finishSome(parts);
    const unfinished = await interrupt(parts);
    const retriedEvent = receiver.callsFor(finished.jobs.retrying.id)[0].body;
    const shown = {
      savedAt: Date.now(),
      receiverHost: new URL(receiver.url).host,
      retriedEvent,
      ...finished,
      ...unfinished,
    };
    save("shown.json", `${JSON.stringify(shown, null, 1)}\n`);
    // The fixtures keep neither the generated secret nor the name of the machine.
    const secret = readFileSync(join(fleet.dataDir, "webhook-secret"), "utf8").trim();
    const anonymize = (text) =>
      text.replaceAll(secret, release.WEBHOOK_SECRET).replaceAll(`\\"${hostname()}\\"`, '\\"old-host\\"');
    save("redis.jsonl", anonymize(await dumpRedis(fleet.redis.client)));
    copyFolder(fleet.dataDir, join(FIXTURES, "data"), anonymize);
  } finally {
    await Promise.all([producer.close(), receiver.close()]);
    await fleet.stop();
  }
}
