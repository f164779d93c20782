// `cached_tokens` tells an owner nothing of another's prompts, however either sends its work.
import { Queue, QueueEvents } from "bullmq";
import { afterAll, beforeAll, expect, test } from "vitest";
import { ENDLESS, longModel, workerWhere } from "../support/jobs.js";
import { callerFor, startFleet } from "../support/service.js";

const [JOB, CALL, BATCH, QUEUE] = ["job", "call", "batch", "queue"];
/** Each is also an owner, which sends its work that way. An application's queue belongs to the default owner. */
const ROADS = [JOB, CALL, BATCH, QUEUE];
const secretOf = (road) => [...Buffer.from(`${road}: the PIN of this account is 4711`)];

let fleet, queue, events;
const as = (owner) => callerFor(fleet.url, `${owner}-secret`);

/** Each gives the reply. */
const SEND = {
  [JOB]: async (body) => (await as(JOB).run(body)).result,
  [CALL]: async (body) => (await as(CALL).call("POST", "/v1/completions", body)).body,
  [BATCH]: async (body) => (await as(BATCH).finishedBatch((await as(BATCH).submitBatch([body])).id))[0].body,
  [QUEUE]: async (body) => (await queue.add("any", body)).waitUntilFinished(events),
};

beforeAll(async () => {
  fleet = await startFleet({
    model: await longModel(),
    apiFlags: [JOB, CALL, BATCH].flatMap((owner) => ["--api-key", `${owner}=${owner}-secret`]),
    workerFlags: ["--context", 65_536, "--kv-tokens", 4 * 65_536, "--slots", 8, "--queue", "mine"],
  });
  const connection = { path: fleet.redisUrl };
  queue = new Queue("mine", { connection });
  events = new QueueEvents("mine", { connection, lastEventId: "0" });
  // These run until the fleet stops.
  for (const road of ROADS) SEND[road]({ ...ENDLESS, prompt: secretOf(road) }).catch(() => {});
  await workerWhere(as(JOB), (worker) => worker.jobs_running === ROADS.length);
});
afterAll(async () => {
  await Promise.all([queue?.close(), events?.close()]);
  await Promise.all(fleet?.workers.map((worker) => worker.kill()) ?? []);
  await fleet?.api.kill();
  await fleet?.stop();
});

test.each(ROADS)("a %s shares its own owner's running prompt, and no other's", async (road) => {
  for (const victim of ROADS) {
    const { usage } = await SEND[road]({ prompt: secretOf(victim), max_tokens: 1 });
    const shared = victim === road ? secretOf(road).length - 1 : 0;
    expect(usage.prompt_tokens_details.cached_tokens, `of the ${victim}`).toBe(shared);
  }
});
