// From the outbox to the receiver, on a real Redis. A map stands in for the store of finished jobs.
import { mkdtemp, readFile, rm, stat } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Webhook } from "standardwebhooks";
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { newId } from "../../dist/queue/ids.js";
import { Notices } from "../../dist/queue/notices.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { defineScript } from "../../dist/queue/script.js";
import { parseNetwork } from "../../dist/webhook/destination.js";
import { OWE_WEBHOOK_LUA, outboxKey } from "../../dist/webhook/outbox.js";
import { Webhooks } from "../../dist/webhook/webhooks.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_SECRET } from "../support/receiver.js";
import { startRedis } from "../support/redis.js";

const subjects = new Map();
const oweWebhook = defineScript(`${OWE_WEBHOOK_LUA} owe_webhook(args.outbox, args.id, args.url)`);
let server, redis, notices, receiver, prefix, dataDir, logged;

beforeAll(async () => {
  server = await startRedis();
  redis = await connectRedis(server.url, "fail-fast");
  notices = await Notices.open(redis, false);
});
afterAll(async () => {
  notices.close();
  redis.disconnect();
  await server.stop();
});
beforeEach(async () => {
  receiver = await startReceiver();
  prefix = newId("test");
  dataDir = await mkdtemp(join(tmpdir(), "plateau-webhooks-"));
  logged = [];
});
afterEach(async () => {
  await receiver.close();
  await rm(dataDir, { recursive: true });
});

async function startSender({ retentionMs = 3_600_000, connection = redis, ...changes } = {}) {
  const write = (...parts) => logged.push(JSON.stringify(parts));
  const allowed = [parseNetwork("127.0.0.1")];
  const webhooks = await Webhooks.start({
    redis: connection,
    notices,
    prefix,
    dataDir,
    retentionMs,
    log: { info: write, warn: write },
    options: { secrets: [WEBHOOK_SECRET], allowed, scheduleMs: [20, 20], timeoutMs: 600_000, ...changes },
    readSubject: async (id) => subjects.get(id) ?? null,
  });
  onTestFinished(() => webhooks.close());
  return webhooks;
}

async function finish(url = receiver.url, fields = {}) {
  const id = newId("job");
  subjects.set(id, { id, kind: "job", status: "completed", finishedAt: Date.now(), metadata: {}, ...fields });
  await oweWebhook(redis, { outbox: outboxKey(prefix), id, url });
  return id;
}

const reaches = (webhooks, id, status) =>
  until(async () => {
    const delivery = await webhooks.delivery(id);
    return delivery.status === status && delivery;
  }, `a delivery that is ${status}`);

test("an event owed before the sender starts is delivered, with a small result inline", async () => {
  const small = await finish(receiver.url, { result: { text: "x".repeat(16_000) } });
  const large = await finish(receiver.url, { result: { text: "é".repeat(9000) } });
  await startSender();
  expect(JSON.parse((await receiver.heard(small))[0].body).data.result.text).toHaveLength(16_000);
  expect(JSON.parse((await receiver.heard(large))[0].body).data).toEqual({
    id: large,
    status: "completed",
    metadata: {},
  });
});

test("retries end with the schedule, and a resend can still succeed", async () => {
  const webhooks = await startSender();
  receiver.answer = () => 500;
  const id = await finish();
  const { attempts } = await reaches(webhooks, id, "failed");
  expect(attempts.map((attempt) => attempt.status_code)).toEqual([500, 500, 500]);

  receiver.answer = () => 204;
  await webhooks.sendAgain(id, receiver.url);
  expect((await reaches(webhooks, id, "delivered")).attempts[3]).toMatchObject({
    status_code: 204,
    manual: true,
  });
});

test("410 ends the retries, as does a URL that is none", async () => {
  const webhooks = await startSender();
  receiver.answer = () => 410;
  expect((await reaches(webhooks, await finish(), "failed")).attempts).toHaveLength(1);
  const { attempts } = await reaches(webhooks, await finish("no url"), "failed");
  expect(attempts.map((attempt) => attempt.error)).toEqual([expect.stringMatching(/must be an http/)]);
});

test("Retry-After puts off the next attempt, and forgetting the job removes it", async () => {
  const webhooks = await startSender();
  receiver.answer = (_, response) => void response.writeHead(429, { "retry-after": "600" }).end();
  const id = await finish();
  await until(() => redis.zcard(`${prefix}:webhooks:delayed`));
  const { status, next_attempt_at, attempts } = await webhooks.delivery(id);
  expect([status, await webhooks.pending()]).toEqual(["pending", 1]);
  expect(next_attempt_at - attempts[0].at).toBeGreaterThanOrEqual(600);

  await webhooks.forget(id);
  expect(await redis.keys(`*${id}*`)).toEqual([]);
});

test("a receiver that hangs on more events than the sender has room for delays no other", async () => {
  const dead = await startReceiver(() => {});
  await Promise.all(Array.from({ length: 300 }, () => finish(dead.url)));
  const webhooks = await startSender();
  await reaches(webhooks, await finish(), "delivered");
  expect(dead.calls.length).toBeLessThanOrEqual(2);
  await dead.close();
});

test("an attempt cut off by shutdown is made again by the next sender", async () => {
  const first = await startSender({ scheduleMs: [] });
  receiver.answer = () => {};
  const id = await finish();
  await receiver.heard(id);
  await first.close();

  receiver.answer = () => 200;
  expect((await reaches(await startSender(), id, "delivered")).attempts).toHaveLength(1);
});

test("during a rotation, either secret verifies a delivery", async () => {
  const secrets = [WEBHOOK_SECRET, `whsec_${Buffer.alloc(32, 7).toString("base64")}`];
  await startSender({ secrets });
  const [{ body, headers }] = await receiver.heard(await finish());
  for (const secret of secrets) expect(new Webhook(secret).verify(body, headers).type).toBe("job.completed");
  expect(() => new Webhook(`whsec_${Buffer.alloc(32).toString("base64")}`).verify(body, headers)).toThrow();
});

test("a generated secret is kept, even when Redis is emptied, and the log says only where", async () => {
  await (await startSender({ secrets: [] })).close();
  const path = join(dataDir, "webhook-secret");
  const secret = (await readFile(path, "utf8")).trim();
  expect((await stat(path)).mode & 0o777).toBe(0o600);
  expect(logged.join()).toContain(path);
  expect(logged.join()).not.toContain(secret);

  await redis.flushall();
  await startSender({ secrets: [] });
  const [{ body, headers }] = await receiver.heard(await finish());
  expect(new Webhook(secret).verify(body, headers).object).toBe("event");
});

test("an entry of a newer version is neither sent nor dropped", async () => {
  await redis.rpush(outboxKey(prefix), JSON.stringify({ version: 2, id: "job_new", url: receiver.url }));
  await startSender();
  await until(() => /has version 2/.test(logged.join()));
  expect(receiver.calls).toEqual([]);
  expect(await redis.exists(`${prefix}:webhooks:job_new`)).toBe(1);
});

test("nothing of a delivery outlives the retention", async () => {
  const webhooks = await startSender({ retentionMs: 3000, scheduleMs: [20, 600_000] });
  receiver.answer = () => 500;
  const id = await finish();
  await reaches(webhooks, id, "failed");
  await until(async () => (await redis.keys(`*${id}*`)).length === 0);
});

test("an idle sender's wait for work outlasts the timeouts of the API's connection", async () => {
  const impatient = await connectRedis(server.url, "fail-fast", undefined, 1000);
  onTestFinished(() => impatient.disconnect());
  await startSender({ connection: impatient });
  await until(async () => / idle=[2-9] .*cmd=bzpopmin/.test(await server.client.client("LIST")));
  expect(logged.join()).not.toContain("silent");
});

test.each([429, 502, 504])("a receiver that answers %i gets one attempt at a time", async (status) => {
  const webhooks = await startSender({ scheduleMs: [] });
  let inFlight = 0;
  const overlaps = [];
  receiver.answer = async () => {
    overlaps.push(++inFlight);
    await sleep(30);
    inFlight--;
    return status;
  };
  const ids = await Promise.all(Array.from({ length: 12 }, () => finish()));
  for (const id of ids) await reaches(webhooks, id, "failed");
  // A new receiver starts with two.
  expect(overlaps.slice(2)).toEqual(Array(10).fill(1));
});
