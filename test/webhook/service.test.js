// Webhooks of real jobs and batches, verified by the libraries that applications use.
import OpenAI, { toFile } from "openai";
import { Webhook } from "standardwebhooks";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { faultEnv } from "../support/faults.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_FLAGS, WEBHOOK_SECRET } from "../support/receiver.js";
import { startFleet } from "../support/service.js";

/** No text spells this byte, so only a prompt of ids can hold it. */
const FATAL_TOKEN = 255;
const SAFE = { ignore_eos: true, temperature: 0, logit_bias: { [FATAL_TOKEN]: -100 } };
const SHORT = { prompt: "Hi", max_tokens: 4, ...SAFE };
const LONG = { prompt: "Hi", max_tokens: 3000, ...SAFE };

let fleet, receiver, openai;

beforeAll(async () => {
  receiver = await startReceiver();
  fleet = await startFleet({
    key: "key-of-the-first",
    apiFlags: [
      ...WEBHOOK_FLAGS,
      "--webhook-retries",
      "1s,50ms",
      "--api-key",
      "first=key-of-the-first,second=key-of-the-second",
    ],
    workerFlags: ["--slots", "4", "--context", "4096", "--kv-tokens", "16384"],
    env: await faultEnv({ crashOnToken: FATAL_TOKEN }),
  });
  openai = new OpenAI({
    baseURL: `${fleet.url}/v1`,
    apiKey: "key-of-the-first",
    webhookSecret: WEBHOOK_SECRET,
  });
});
afterAll(async () => {
  await fleet?.stop();
  await receiver.close();
});
beforeEach(() => {
  receiver.answer = () => 200;
});

const submit = (body, extra) => fleet.submit(body, { webhook_url: receiver.url, ...extra });
const read = async (id) => (await fleet.call("GET", `/v1/jobs/${id}`)).body;

async function verified({ body, headers }) {
  const event = new Webhook(WEBHOOK_SECRET).verify(body, headers);
  expect(await openai.webhooks.unwrap(body, headers)).toEqual(event);
  return event;
}

const eventOf = async ({ id }) => verified((await receiver.heard(id))[0]);

test("a bare percent sign in the URL's password is a 400, and an escaped one is delivered", async () => {
  const urlWith = (password) => receiver.url.replace("//", `//ops:${password}@`);
  await expect(submit(SHORT, { webhook_url: urlWith("100%sure") })).rejects.toThrow(/answered 400.*%25/);
  const { id } = await submit(SHORT, { webhook_url: urlWith("100%25sure") });
  expect((await receiver.heard(id))[0].headers.authorization).toBe(`Basic ${btoa("ops:100%sure")}`);
});

test("both verifiers take a delivery and its retry: same id and bytes, fresh timestamp and signature", async () => {
  const statuses = [500, 200];
  receiver.answer = () => statuses.shift();
  const metadata = { note: "👩‍👩‍👧 naïve 東京 \u2028 \ud83d" };
  const { id } = await submit({ ...SHORT, prompt: "🙂", echo: true }, { metadata });
  const [first, retry] = await receiver.heard(id, 2);
  const job = await read(id);

  const event = await verified(first);
  expect(event).toEqual({
    id: first.headers["webhook-id"],
    object: "event",
    type: "job.completed",
    created_at: job.finished_at,
    data: { id, status: "completed", metadata, result: job.result },
  });
  expect(event.data.result.choices[0].text).toContain("🙂");
  expect(await verified(retry)).toEqual(event);
  expect(retry.bytes).toEqual(first.bytes);
  expect(retry.headers["webhook-timestamp"]).not.toBe(first.headers["webhook-timestamp"]);
  expect(retry.headers["webhook-signature"]).not.toBe(first.headers["webhook-signature"]);
  await expect(openai.webhooks.unwrap(`${first.body} `, first.headers)).rejects.toThrow(/signature/);

  await until(async () => (await read(id)).webhook.status === "delivered");
  expect((await read(id)).webhook.attempts.map((attempt) => attempt.status_code)).toEqual([500, 200]);
});

test("failed, cancelled and expired jobs get their events", async () => {
  const failed = await submit({ prompt: [1, 100_000], max_tokens: 1 });
  const expired = await submit(LONG, { timeout_seconds: 0.001 });
  const cancelled = await submit({ ...LONG, n: 4 });
  await fleet.call("POST", `/v1/jobs/${cancelled.id}/cancel`);
  expect(await eventOf(failed)).toMatchObject({
    type: "job.failed",
    data: { error: { type: "invalid_request_error" } },
  });
  expect((await eventOf(expired)).type).toBe("job.expired");
  expect((await eventOf(cancelled)).type).toBe("job.cancelled");
});

test("a batch gets its event, and can have it again", async () => {
  const row = JSON.stringify({ custom_id: "a", method: "POST", url: "/v1/completions", body: SHORT });
  const file = await openai.files.create({
    purpose: "batch",
    file: await toFile(Buffer.from(row), "rows.jsonl"),
  });
  const batch = await openai.batches.create({
    input_file_id: file.id,
    endpoint: "/v1/completions",
    completion_window: "24h",
    webhook_url: receiver.url,
  });
  expect(await eventOf(batch)).toMatchObject({ type: "batch.completed", data: { id: batch.id } });
  expect((await fleet.call("POST", `/v1/batches/${batch.id}/webhook`)).status).toBe(202);
  const [first, again] = await receiver.heard(batch.id, 2);
  expect(again.body).toBe(first.body);
});

test("only the owner of a job with a webhook can have it sent again", async () => {
  const resend = (job, headers) => fleet.call("POST", `/v1/jobs/${job.id}/webhook`, undefined, headers);
  const job = await submit(SHORT);
  await receiver.heard(job.id);
  expect((await resend(job, { authorization: "Bearer key-of-the-second" })).status).toBe(404);
  expect((await resend(await fleet.run(SHORT))).body.error.code).toBe("no_webhook");
  expect((await resend(job)).status).toBe(202);
  expect((await verified((await receiver.heard(job.id, 2))[1])).data.id).toBe(job.id);
});

test("a loopback address that is not allowed is refused at submission, with the flag to use", async () => {
  const webhook_url = receiver.url.replace("127.0.0.1", "[::1]");
  const { status, body } = await fleet.call("POST", "/v1/jobs", {
    url: "/v1/completions",
    body: SHORT,
    webhook_url,
  });
  expect(status).toBe(400);
  expect(body.error).toMatchObject({
    param: "webhook_url",
    message: expect.stringContaining("--webhook-allow ::1/128"),
  });
});

test("jobs go on while their receiver hangs", async () => {
  const dead = await startReceiver(() => {});
  const jobs = await Promise.all(
    Array.from({ length: 12 }, () => fleet.run(SHORT, { webhook_url: dead.url })),
  );
  expect(jobs.map((job) => job.status)).toEqual(Array(12).fill("completed"));
  expect((await eventOf(await submit(SHORT))).type).toBe("job.completed");
  await dead.close();
});

test("of four jobs in an engine that one crashes, three complete, and the fourth fails and gets its webhook", async () => {
  // The engine is held still until the worker has handed it all four.
  const worker = async () => (await fleet.call("GET", "/v1/workers")).body.data[0];
  const { engine_pid } = await worker();
  process.kill(engine_pid, "SIGSTOP");
  const innocent = await Promise.all([1, 2, 3].map(() => submit({ ...LONG, max_tokens: 300 })));
  const guilty = await submit({ prompt: [65, FATAL_TOKEN], max_tokens: 1 });
  await until(async () => /state="active"} 4$/m.test((await fleet.call("GET", "/metrics")).body));
  process.kill(engine_pid, "SIGCONT");

  expect(await eventOf(guilty)).toMatchObject({
    type: "job.failed",
    data: { error: { code: "engine_crashed" } },
  });
  for (const job of innocent) {
    expect((await eventOf(job)).type).toBe("job.completed");
    expect((await read(job.id)).attempts).toBeGreaterThan(1);
  }
});
