// Gives a release's service work in every state, kills it, and saves its Redis and data folder.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { finishServerRuns, killServerRun } from "./record-runs.js";
import * as scenario from "./scenario.js";
import { copyFolder, dumpRedis, fixturePath, writeWithFolders } from "./snapshot.js";

const { API_KEY, completion, thirdTurn, turn } = scenario;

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

async function finishJobs({ release, fleet, receiver }) {
  const jobs = {};
  for (const { name, job, ...how } of scenario.givenTo(release, scenario.FINISHED_JOBS)) {
    const submission = { ...job, webhook_url: how.hook && receiver.url + how.hook };
    const headers = how.idempotencyKey && { "idempotency-key": how.idempotencyKey };
    const { id } = (await fleet.call("POST", "/v1/jobs", submission, headers)).body;
    if (how.cancel) await fleet.call("POST", `/v1/jobs/${id}/cancel`);
    jobs[name] = await release.until(async () => {
      const shown = await fleet.finished(id);
      return shown.webhook?.attempts.length !== 0 && shown;
    });
  }
  return { jobs, retriedEvent: receiver.callsFor(jobs.retrying.id)[0].body };
}

async function finishBatch({ batches }) {
  const rows = [...batchRows(2), { custom_id: "bad", ...completion("Bad", -1) }];
  const batch = await batches.ended((await batches.create(rows)).id);
  const output = await batches.download(batch.output_file_id);
  const errors = await batches.download(batch.error_file_id);
  return { finishedBatch: { batch, output, errors } };
}

/** A conversation of two turns, the length of the prompt that a third would have, and a background response. */
async function finishResponses({ fleet }) {
  const create = async (body) => (await fleet.call("POST", "/v1/responses", body)).body;
  const first = await create(turn("Tell a story."));
  const chain = [first, await create(turn("Go on.", first))];
  const thirdTurnTokens = (await create(thirdTurn(chain, { store: false }))).usage.input_tokens;
  const { id } = await create(turn("Take your time.", null, { background: true }));
  await fleet.finished(id.replace("resp_", "job_"));
  const background = (await fleet.call("GET", `/v1/responses/${id}`)).body;
  return { responses: { chain, thirdTurnTokens, background } };
}

/** Leaves a batch with rows on disk, rows finished in Redis and rows to do. The worker stays paused. */
async function startBatch({ fleet, batches, receiver }) {
  const [worker] = fleet.workers;
  worker.pause();
  const webhook_url = `${receiver.url}/batch`;
  const { id } = await batches.create(batchRows(scenario.HOSTED_ROWS), { webhook_url });
  await batches.when(id, ({ status }) => status === "in_progress");
  await stepUntil(worker, async () => (await batches.resultsSoFar(id)).length >= 3);
  return { openBatchId: id };
}

async function startWindows1252Batch({ batches }) {
  const line = JSON.stringify({ custom_id: "café", ...completion("Café", 2) });
  const { id } = await batches.create(Buffer.from(`${line}\n`, "latin1"));
  const { notice } = await batches.when(id, ({ status }) => status === "in_progress");
  return { windows1252Batch: { id, notice } };
}

/** Kills the API and then the worker, so as to leave an owed webhook, a running job and waiting ones. */
async function kill({ fleet, receiver, producer }, { openBatchId }) {
  const [worker] = fleet.workers;
  const redis = fleet.redis.client;
  await fleet.api.kill();
  const inOutbox = await producer.submit({ ...completion("Owed", 2), webhook_url: `${receiver.url}/up` });
  const running = await producer.submit(completion("Running", scenario.RUNNING_JOB_TOKENS));
  await stepUntil(worker, async () => (await producer.get(inOutbox.id)).status === "completed");
  await stepUntil(worker, () => redis.hlen(`{plateau}:batch-results:${openBatchId}`));
  await stepUntil(worker, async () => (await producer.get(running.id)).status === "in_progress");
  await worker.kill();
  const rowsLeft = await redis.hlen(`{plateau}:batch-rows:${openBatchId}`);
  assert(rowsLeft > 10, "Too few rows are left. Record again.");

  const waiting = [
    await producer.submit({ ...completion("Soon", 3), priority: 1, webhook_url: `${receiver.url}/up` }),
    await producer.submit({ ...completion("Later", 5), priority: 10, metadata: { order: "18" } }),
  ];
  return { inOutbox: await producer.get(inOutbox.id), runningId: running.id, waiting };
}

async function queueResponse({ producer }, { responses }) {
  const body = thirdTurn(responses.chain, { background: true });
  const { id } = await producer.submit({ url: "/v1/responses", body });
  return { waitingResponseId: id.replace("job_", "resp_") };
}

/** The fixtures keep neither the generated secret nor the name of the machine. */
async function saveStores({ release, fleet }) {
  const secret = readFileSync(join(fleet.dataDir, "webhook-secret"), "utf8").trim();
  const anonymize = (text) =>
    text.replaceAll(secret, release.WEBHOOK_SECRET).replaceAll(`\\"${hostname()}\\"`, '\\"old-host\\"');
  writeWithFolders(fixturePath(release, "redis.jsonl"), anonymize(await dumpRedis(fleet.redis.client)));
  copyFolder(fleet.dataDir, fixturePath(release, "data"), anonymize);
  return { savedAt: Date.now() };
}

async function readUsage({ fleet }) {
  await fleet.api.restart();
  return { usage: (await fleet.call("GET", "/v1/usage")).body.data };
}

/** In order. Each step gives what the release showed its caller, for the later steps and for shown.json. */
const STEPS = [
  { run: finishJobs },
  { run: finishBatch },
  { since: 2, run: finishResponses },
  { since: 2, run: finishServerRuns },
  { run: startBatch },
  { since: 2, run: startWindows1252Batch },
  { since: 2, run: killServerRun },
  { run: kill },
  { since: 2, run: queueResponse },
  { run: saveStores },
  { since: 2, run: readUsage },
];

export async function recordService(release, folder) {
  const receiver = await release.startReceiver(({ path }) => (path === "/down" ? 503 : 200));
  const fleet = await release.startFleet({
    apiFlags: scenario.API_FLAGS,
    workerFlags: scenario.ENGINE_FLAGS,
    key: API_KEY,
  });
  const producer = await release.Producer.connect({ redis: fleet.redisUrl, owner: scenario.OWNER });
  try {
    const parts = {
      release,
      folder,
      fleet,
      receiver,
      producer,
      batches: release.batchesAt(fleet.url, API_KEY),
    };
    const shown = { receiverHost: new URL(receiver.url).host };
    for (const { run } of scenario.givenTo(release, STEPS)) Object.assign(shown, await run(parts, shown));
    writeWithFolders(fixturePath(release, "shown.json"), `${JSON.stringify(shown, null, 1)}\n`);
  } finally {
    await Promise.all([producer.close(), receiver.close()]);
    await fleet.stop();
  }
}
