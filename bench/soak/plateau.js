// Plateau under the soak: the real API, worker and Redis, each a process that is measured from outside.
import { join } from "node:path";
import { Queue, QueueEvents } from "bullmq";
import { PACKED_VALUE_BYTES } from "../../dist/queue/job/record.js";
import { openFileStore } from "../../dist/store/backends/open.js";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { LIGHT_BYTES } from "../../dist/system/side-thread.js";
import { realEmbedder, realReranker } from "../../test/support/encoders.js";
import { CHAT, chat } from "../../test/support/heavy.js";
import { bytesOfKeys } from "../../test/support/jobs.js";
import { until } from "../../test/support/processes.js";
import { startReceiver, WEBHOOK_FLAGS } from "../../test/support/receiver.js";
import { startS3 } from "../../test/support/s3.js";
import { startFleet } from "../../test/support/service.js";
import { ADAPTER, CONTEXT, HYBRID, MODEL, TEMPLATE } from "./kinds.js";
import { Caller } from "./plateau-caller.js";
import { RETENTION_MS } from "./store-reader.js";

/** Finished jobs move to the store when they take an eighth of this, so even a short run moves some. */
const MAX_STORED = "16MiB";
const QUEUE = "soak";
const SCRAPE_MS = 1000;
const SIDE_WORK_MS = 2000;
/**
 * The API parses this on its side thread, and the worker renders it on its own. Such a thread holds up to 20 MiB and ends
 * when it is idle, so a reading would depend on how fast the jobs come. Sent every SIDE_WORK_MS, this keeps both threads.
 */
const SIDE_THREAD_CHAT = chat({
  model: MODEL,
  chat_template_kwargs: { unused: "x".repeat(LIGHT_BYTES + 1) },
});

/** One that is down takes turns at hanging and at dropping the connection. */
async function startCollector(state) {
  let calls = 0;
  const down = (_, response) => void (calls++ % 2 && response.destroy());
  const collector = await startReceiver(state === "down" ? down : () => 200, { keep: false });
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url, OTEL_METRIC_EXPORT_INTERVAL: "5000" };
  return { env: state === "off" ? {} : env, close: collector.close };
}

/** A tenth of the deliveries fail, so that retries are in the mix. */
async function startWebhookReceiver(owed) {
  let calls = 0;
  const answer = ({ body }) => {
    if (++calls % 10 === 0) return 503;
    owed.delete(JSON.parse(body).data.metadata.ticket);
    return 204;
  };
  return startReceiver(answer, { keep: false });
}

/** Each event holds a whole reply, and BullMQ would keep 10,000 of them: the application has to bound that. */
async function openApplicationQueue(redisPath) {
  const connection = { path: redisPath };
  const queue = new Queue(QUEUE, { connection, streams: { events: { maxLen: 500 } } });
  const events = new QueueEvents(QUEUE, { connection, lastEventId: "0" });
  // Each job that is waited for adds a listener.
  queue.setMaxListeners(0);
  await events.waitUntilReady();
  return { queue, events };
}

const sum = (values) => values.reduce((a, b) => a + b, 0);

const fails = (promise) =>
  promise.then(
    () => false,
    () => true,
  );

const infoOf = async (redis, field) =>
  Number(new RegExp(`^${field}:(\\d+)`, "m").exec(await redis.info("memory"))[1]);

/** Its keys and scripts. Its `used_memory` also has buffers, whose sizes depend on how fast the clients were. */
export async function bytesHeldBy(redis) {
  return (await bytesOfKeys(redis, await redis.keys("*"))) + (await infoOf(redis, "used_memory_scripts"));
}

const keysOfWork = async (redis) =>
  (await redis.keys("*")).filter((key) => /(job|batch|file)[_-][0-9a-f]{8}|:pack/.test(key));

/** Brings forward all that is due within one retention: finished jobs, their packs and pictures, and keys that expire. */
async function passRetention(redis) {
  for (const set of ["{plateau}:retained", "{plateau}:packs", "{plateau}:file-checks"]) {
    const due = await redis.zrangebyscore(set, 0, Date.now() + RETENTION_MS);
    await Promise.all(due.map((id) => redis.zadd(set, "XX", 0, id)));
  }
  for (const topic of ["mover", "file-checks"]) await redis.publish("{plateau}:notices", topic);
  for (const key of await keysOfWork(redis)) {
    const leftMs = await redis.pttl(key);
    if (leftMs > 0 && leftMs <= RETENTION_MS) await redis.del(key);
  }
}

/** The packs and files in the store. */
async function leftoversIn(store) {
  const keys = [];
  for (const folder of ["results/", "files/"]) for await (const { key } of store.list(folder)) keys.push(key);
  return keys;
}

/** No list shows the pictures that came inside requests, so those must go with their jobs. */
async function deleteListedFiles(fleet) {
  const { data } = (await fleet.call("GET", "/v1/files?limit=10000")).body;
  for (const { id } of data) await fleet.call("DELETE", `/v1/files/${id}`);
}

export async function startPlateau(settings, { model, adapter, hybrid }) {
  const s3 = settings.store === "s3" ? await startS3() : undefined;
  const bucket = s3?.location();
  const owed = new Set();
  const receiver = await startWebhookReceiver(owed);
  const collector = await startCollector(settings.collector);
  const { device, threads, slots } = settings;
  const engine = { device, threads, slots, queue: QUEUE, context: CONTEXT, "kv-tokens": slots * CONTEXT };
  Object.assign(engine, { "model-name": MODEL, "chat-template": TEMPLATE, lora: `${ADAPTER}=${adapter}` });
  const others = [`${HYBRID}=${hybrid}`, await realEmbedder("Q8_0"), await realReranker("Q8_0")];
  const fleet = await startFleet({
    model,
    apiFlags: [
      ...WEBHOOK_FLAGS,
      ...["--webhook-retries", "100ms,100ms,100ms,100ms,100ms,1s"],
      ...["--retention", `${RETENTION_MS}ms`, "--max-stored", MAX_STORED],
      ...(bucket ? ["--store", bucket] : []),
    ],
    workerFlags: [
      ...Object.entries(engine).flatMap(([name, value]) => [`--${name}`, String(value)]),
      ...others.flatMap((path) => ["--model", path]),
    ],
    env: collector.env,
    // The settings of docs/operations.md, but for durability. That is the chaos run's subject, and would only slow the jobs.
    redis: { args: ["--appendfsync", "no", "--hash-max-ziplist-value", String(PACKED_VALUE_BYTES)] },
  });
  const store = await openFileStore(bucket ?? join(fleet.dataDir, "batches"));
  const application = await openApplicationQueue(fleet.redisUrl);
  const caller = new Caller(fleet, receiver.url, owed, application);
  const heldAtStart = await bytesHeldBy(fleet.redis.client);
  // One for each model. They are in the order of the flags.
  const readReports = async () =>
    (await fleet.call("GET", "/status/fleet")).body.workers.map(({ report }) => report);
  let reports = await readReports();
  const enginePids = reports.map(({ status }) => status.enginePid);
  // A status page and a scraper, as in production. A failed reading shows in the audit's own.
  const scraper = setInterval(async () => {
    reports = await readReports().catch(() => reports);
    await fails(fleet.call("GET", "/metrics"));
  }, SCRAPE_MS);
  const sideWork = setInterval(() => fails(fleet.call("POST", CHAT, SIDE_THREAD_CHAT)), SIDE_WORK_MS);

  async function sample() {
    const [api, worker, engine, hybrid, ...encoders] = [
      fleet.api.pid,
      fleet.workers[0].pid,
      ...enginePids,
    ].map((pid) => readProcessMemory(pid)?.rssAnonBytes);
    const redis = await infoOf(fleet.redis.client, "used_memory");
    const devices = reports.flatMap(({ status }) => status.stats?.devices ?? []);
    const onDevices = devices.reduce((sum, each) => sum + Math.max(each.bufferBytes, each.usedBytes), 0);
    return {
      engine,
      hybrid,
      encoders: sum(encoders),
      "API and worker": api + worker,
      API: api,
      worker,
      Redis: redis,
      ...(devices.length > 0 && { device: onDevices }),
    };
  }

  async function audit() {
    clearInterval(sideWork);
    const redis = fleet.redis.client;
    await fails(until(() => owed.size === 0));
    await deleteListedFiles(fleet);
    const isEmpty = async () => {
      await passRetention(redis);
      return (await keysOfWork(redis)).length + (await leftoversIn(store)).length === 0;
    };
    // The API erases the files that are past their retention twice in each retention.
    await fails(until(isEmpty, "Redis and the store to empty", RETENTION_MS));
    const last = await readReports();
    const statuses = last.map(({ status }) => status);
    const peaks = enginePids.map((pid) => readProcessMemory(pid)?.peakRssBytes);
    const restartsOf = ({ restarts, enginePid }, at) =>
      Math.max(sum(Object.values(restarts)), Number(enginePid !== enginePids[at]));
    const counts = {
      "Receipts with retained_bytes above 0": caller.retaining,
      "Bytes retained, by the worker's count": sum(last.map(({ retainedBytes }) => retainedBytes)),
      "Failed audits of the KV pool": sum(statuses.map(({ stats }) => stats?.auditFailures)),
      "Engine restarts": sum(statuses.map(restartsOf)),
      "Bytes of an engine's peak over its ceiling": Math.max(
        ...statuses.map(({ plan }, at) => peaks[at] - plan.ceiling_bytes),
      ),
      "Webhooks that never came": owed.size,
      "Keys of jobs left in Redis after the retention": (await keysOfWork(redis)).length,
      "Packs and files left in the store after the retention": (await leftoversIn(store)).length,
      "Keys of jobs left in the application's queue": (await redis.keys(`bull:${QUEUE}:[0-9]*`)).length,
    };
    const problems = Object.entries(counts).flatMap(([what, count]) =>
      count > 0 ? [`${what}: ${count}.`] : [],
    );
    const { receipts } = caller;
    // The other mixes leave features out on purpose.
    const coverage = settings.mix === "everything" ? caller.coverage.counts : undefined;
    const atRest = { "Redis at rest": { start: heldAtStart, last: await bytesHeldBy(redis) } };
    return {
      problems,
      atRest,
      receipts,
      coverage,
      peakBytes: peaks[0],
      ceilingBytes: statuses[0].plan.ceiling_bytes,
    };
  }

  async function stop() {
    for (const timer of [scraper, sideWork]) clearInterval(timer);
    await Promise.all([application.queue.close(), application.events.close()]);
    await fleet.stop();
    await Promise.all([receiver.close(), collector.close(), s3?.stop()]);
  }

  return { run: (item) => caller.run(item), sample, audit, stop };
}
