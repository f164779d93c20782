import { afterEach, beforeEach, expect, test } from "vitest";
import { readPolicy } from "../../dist/queue/policy.js";
import {
  bytesOfKeys,
  cancelJob,
  jobKeys,
  SMALL_FLAGS,
  storedBytes,
  tokens,
  workerWhere,
} from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_FLAGS } from "../support/receiver.js";
import { startFleet } from "../support/service.js";

const URL = "/v1/completions";
const MAX_STORED = 2 ** 20;
let fleet;
let receiver;

// Each test fills the store under limits of its own, so each has a new fleet.
beforeEach(async () => {
  receiver = await startReceiver();
  fleet = await startFleet({ apiFlags: WEBHOOK_FLAGS, workerFlags: SMALL_FLAGS });
});
afterEach(async () => {
  await fleet?.stop();
  await receiver?.close();
});

const send = (body, headers) => fleet.call("POST", "/v1/jobs", { url: URL, body }, headers);

async function submitUntilRefused(body) {
  const ids = [];
  while (ids.length < 1000) {
    const answer = await send(body);
    if (answer.status !== 202) return { ids, refusal: answer };
    ids.push(answer.body.id);
  }
  throw new Error("Nothing was refused.");
}

async function deleteAll(ids) {
  await Promise.all(ids.map((id) => fleet.call("DELETE", `/v1/jobs/${id}`)));
  expect(await storedBytes(fleet.redis.client)).toBe(0);
}

test("past --max-waiting a submission gets a 429, and leaves nothing behind", async () => {
  await fleet.api.restart(["--max-waiting", 5]);
  await fleet.workers[0].stop();
  const { ids, refusal } = await submitUntilRefused(tokens(1));
  expect(ids).toHaveLength(5);
  expect([refusal.status, refusal.headers.get("retry-after")]).toEqual([429, "5"]);
  expect(refusal.body.error).toMatchObject({
    code: "queue_full",
    message: expect.stringContaining("--max-waiting"),
  });
  // A record and a queue entry each.
  expect(await jobKeys(fleet.redis.client)).toHaveLength(10);

  await cancelJob(fleet, ids[0]);
  ids.push((await fleet.submit(tokens(1))).id);
  await deleteAll(ids);
});

test("past --max-stored a submission gets a 429, and the results of accepted jobs still fit", async () => {
  const { client } = fleet.redis;
  await fleet.api.restart(["--max-stored", "1MiB"]);
  await fleet.workers[0].stop();
  const { ids, refusal } = await submitUntilRefused(tokens(100, { logprobs: 5, stream: true }));
  expect([refusal.status, refusal.body.error.code]).toEqual([429, "storage_full"]);
  expect(refusal.body.error.message).toContain("--max-stored (1.0 MiB)");
  expect(ids.length).toBeGreaterThan(3);

  await fleet.workers[0].restart();
  for (const id of ids) expect((await fleet.finished(id)).status).toBe("completed");
  const real = await bytesOfKeys(client, await jobKeys(client));
  const counted = await storedBytes(client);
  expect(Math.max(real, counted)).toBeLessThan(MAX_STORED);
  expect(real / counted).toBeGreaterThan(0.7);
  expect(real / counted).toBeLessThan(1.3);
  await deleteAll(ids);
});

test("a job whose result could never fit is told so, and is not asked to wait", async () => {
  await fleet.api.restart(["--max-stored", "1MiB"]);
  const { status, body } = await send(tokens(500, { logprobs: 20, n: 4 }));
  expect([status, body.error.code]).toEqual([400, "result_too_large"]);
});

test("after retention passes on an idle queue, Redis is back to a fixed handful of keys", async () => {
  const { client } = fleet.redis;
  await fleet.api.restart(["--retention", "3s"]);
  const everyKind = (index) => [
    send(tokens(3), { "idempotency-key": `key ${index}` }),
    fleet.run(tokens(3, { stream: true })),
    fleet.run({ prompt: [9999] }),
    fleet.run(tokens(400), { timeout_seconds: 0.001 }),
    fleet.submit(tokens(400)).then(({ id }) => cancelJob(fleet, id)),
    fleet.submit(tokens(1), { webhook_url: receiver.url }).then(({ id }) => receiver.heard(id)),
    fleet.call("POST", URL, tokens(3, { stream: index % 2 === 0 })),
    fleet.call("POST", "/tokenize", { prompt: "a" }),
  ];
  for (let index = 0; index < 20; index++) await Promise.all(everyKind(index));
  expect((await jobKeys(client)).length).toBeGreaterThan(0);

  await until(async () => (await jobKeys(client)).length === 0);
  await workerWhere(fleet);
  expect(await storedBytes(client)).toBe(0);
  const bookkeeping = /:(id|meta|events|marker|pc|stalled-check)$/;
  const keys = await client.keys("*");
  expect(keys.filter((key) => !bookkeeping.test(key)).sort()).toEqual(
    ["catalog", "format", "heartbeats", "models", "mover", "offers", "policy", "totals", "workers"]
      .concat("usage", "usage:default")
      .map((name) => `{plateau}:${name}`)
      .sort(),
  );
  expect(keys.length).toBeLessThanOrEqual(30);
  for (const key of keys.filter((name) => name.endsWith(":events"))) {
    expect(await client.xlen(key), key).toBeLessThanOrEqual(200);
  }
  // Results stay out of BullMQ's events.
  expect(JSON.stringify(await client.xrange("{plateau}:jobs.tiny:events", "-", "+"))).not.toMatch(
    /choices|Once/,
  );
});

test("an emptied Redis gets the API's --retention again", async () => {
  const { client } = fleet.redis;
  await fleet.api.restart(["--retention", "30d"]);
  await client.flushall();
  await until(async () => (await readPolicy(client)).retentionMs === 30 * 86_400_000, "the policy");
});
