// A new URL needs its operation and its registration, and no edit to the API, queue, batch or worker code.
import OpenAI, { toFile } from "openai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readServerEvents } from "../../dist/client/server-events.js";
import { OPERATIONS } from "../../dist/operations/registry.js";
import { workspace } from "../batch/command.js";
import { bullmqAt } from "../support/bullmq.js";
import { SMALL_FLAGS } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startService } from "../support/service.js";

const url = "/v1/count";
const body = { text: "abc" };
const REPLY = { model: "tiny", tally: "III" };
const key = "a-secret";
const env = { NODE_OPTIONS: `--import=${new URL("./count-operation.js", import.meta.url)}` };
let service;

beforeAll(async () => {
  service = await startService({ flags: [...SMALL_FLAGS, "--queue", "mine", "--api-key", key], key, env });
});
afterAll(() => service?.stop());

function post(sent, { path = url, headers = { "x-count-key": key } } = {}) {
  const options = { method: "POST", body: JSON.stringify(sent) };
  return fetch(service.url + path, {
    ...options,
    headers: { ...headers, "content-type": "application/json" },
  });
}

async function eventsOf(response) {
  const events = [];
  for await (const { event, data } of readServerEvents(response.body))
    events.push({ event, ...JSON.parse(data) });
  return events;
}

/** The input and output tokens that `work` adds to the owner's usage. */
async function usageOf(work) {
  async function totals() {
    const days = (await service.call("GET", "/v1/usage")).body.data;
    return ["input_tokens", "output_tokens"].map((name) => days.reduce((sum, day) => sum + day[name], 0));
  }
  const before = await totals();
  await work();
  return (await totals()).map((count, at) => count - before[at]);
}

test("it is a direct route, with its own headers and usage, and is in the API reference", async () => {
  let reply;
  const usage = await usageOf(async () => {
    const response = await post(body);
    expect(response.headers.get("x-count-id")).toMatch(/^job_/);
    reply = await response.json();
  });
  expect(reply).toMatchObject({ ...REPLY, memory: { retained_bytes: 0 } });
  expect(usage).toEqual([reply.usage.read, 3]);
  const { responses } = (await service.call("GET", "/docs/json")).body.paths[url].post;
  expect(responses.default.content["application/json"].schema.required).toEqual(["fault"]);
});

test.each([
  ["a wrong key", [body, { headers: { "x-count-key": "wrong" } }], 401, "invalid_api_key", null],
  ["a wrong field", [{ text: 1 }], 400, "invalid_value", "text"],
  ["an unknown model", [{ ...body, model: "other" }], 404, "model_not_found", "model"],
  ["a failure in the worker", [{ text: "bad" }], 400, "lost_count", null],
])("%s gets its own error body", async (_, call, status, fault, at) => {
  const response = await post(...call);
  expect([response.status, await response.json()]).toEqual([status, { fault, at }]);
});

test("its key's header and its error body are for its own routes alone", async () => {
  const response = await post({ url, body }, { path: "/v1/jobs" });
  expect([response.status, (await response.json()).error.code]).toEqual([401, "invalid_api_key"]);
});

test("its stream has its own events, and its own end after a success or a failure", async () => {
  const events = await eventsOf(await post({ ...body, stream: true }));
  expect(events.map(({ event }) => event)).toEqual(["tick", "tick", "tick", "total", "bye"]);
  const broken = await eventsOf(await post({ text: "bad", stream: true }));
  expect([broken[0].event, broken.at(-1)]).toEqual([
    "tick",
    { event: "fault", fault: "lost_count", at: null },
  ]);
});

test("it is a job's url, whose events carry its chunks", async () => {
  const { id } = (await service.call("POST", "/v1/jobs", { url, body: { ...body, stream: true } })).body;
  const headers = { authorization: `Bearer ${key}` };
  const events = await eventsOf(await fetch(`${service.url}/v1/jobs/${id}/events`, { headers }));
  expect(events.flatMap(({ kind }) => kind ?? [])).toEqual(["tick", "tick", "tick", "total"]);
  expect(events.at(-1)).toMatchObject({ status: "completed", url, result: REPLY });
});

test("it is a hosted batch's endpoint, which counts its usage", async () => {
  const openai = new OpenAI({ baseURL: `${service.url}/v1`, apiKey: key });
  const line = JSON.stringify({ custom_id: "a", method: "POST", url, body });
  const file = await openai.files.create({
    purpose: "batch",
    file: await toFile(Buffer.from(line), "rows.jsonl"),
  });
  let batch;
  const usage = await usageOf(async () => {
    const { id } = await openai.batches.create({
      input_file_id: file.id,
      endpoint: url,
      completion_window: "24h",
    });
    batch = await until(() =>
      openai.batches.retrieve(id).then((each) => each.status === "completed" && each),
    );
  });
  const { body: reply } = (await (await openai.files.content(batch.output_file_id)).json()).response;
  expect(reply).toMatchObject(REPLY);
  expect(batch.usage).toMatchObject({ input_tokens: reply.usage.read, output_tokens: 3 });
  expect(usage).toEqual([reply.usage.read, 3]);
});

test("the batch command gives it its flags, shows its answers, and fails one that was cut short", async () => {
  const folder = workspace();
  const bodies = {
    whole: { text: "ab" },
    cut: body,
    own: { ...body, up_to: 3 },
    strict: { ...body, strict: true },
  };
  folder.write(
    "rows.jsonl",
    Object.entries(bodies).map(([custom_id, body]) => ({ custom_id, url, body })),
  );
  await folder.run(["rows.jsonl", "-o", "out.csv", "--max-tokens", 2], { env });
  expect(folder.read("out.csv").trim().split(/\r?\n/).slice(1)).toEqual([
    "whole,II,",
    "cut,II,",
    "own,III,",
    expect.stringMatching(/^strict,,.*cut short/),
  ]);
});

test.each([[{ url, body }], [body]])("an application's queue takes it as %j", async (data) => {
  const bullmq = bullmqAt(service.redisUrl);
  const job = await bullmq.queue("mine").add("n", data);
  expect(await job.waitUntilFinished(bullmq.events("mine"), 60_000)).toMatchObject(REPLY);
});

test.each(OPERATIONS)("a reply of $url has the key field of its own reader, and of no other", (operation) => {
  const { required, properties } = operation.replySchema;
  expect(required).toContain(operation.reader.keyField);
  const matches = OPERATIONS.map(({ reader }) => reader).filter(({ keyField }) => keyField in properties);
  expect([...new Set(matches)]).toEqual([operation.reader]);
  expect("stream" in operation.bodySchema.properties).toBe(operation.framing !== undefined);
});
