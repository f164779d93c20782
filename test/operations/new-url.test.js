// A new URL needs its operation and its registration, and no edit to the queue, batch or worker code.
import OpenAI, { toFile } from "openai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import { SMALL_FLAGS } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startService } from "../support/service.js";

const url = "/v1/count";
const body = { text: "abc" };
const REPLY = { model: "tiny", generated: 3 };
let service;

beforeAll(async () => {
  const env = { NODE_OPTIONS: `--import=${new URL("./count-operation.js", import.meta.url)}` };
  service = await startService({ flags: [...SMALL_FLAGS, "--queue", "mine"], env });
});
afterAll(() => service?.stop());

test("it is a direct route, with its checks, and is in the API reference", async () => {
  expect((await service.call("POST", url, body)).body).toMatchObject({
    ...REPLY,
    memory: { retained_bytes: 0 },
  });
  expect((await service.call("POST", url, { text: 1 })).body.error.param).toBe("text");
  expect((await service.call("GET", "/docs/json")).body.paths).toHaveProperty([url]);
});

test("it is a job's url", async () => {
  const { id } = (await service.call("POST", "/v1/jobs", { url, body })).body;
  expect(await service.finished(id)).toMatchObject({ status: "completed", url, result: REPLY });
});

test("it is a batch's endpoint", async () => {
  const openai = new OpenAI({ baseURL: `${service.url}/v1`, apiKey: "none" });
  const line = JSON.stringify({ custom_id: "a", method: "POST", url, body });
  const file = await openai.files.create({
    purpose: "batch",
    file: await toFile(Buffer.from(line), "rows.jsonl"),
  });
  const { id } = await openai.batches.create({
    input_file_id: file.id,
    endpoint: url,
    completion_window: "24h",
  });
  const batch = await until(() =>
    openai.batches.retrieve(id).then((each) => each.status === "completed" && each),
  );
  expect((await (await openai.files.content(batch.output_file_id)).json()).response.body).toMatchObject(
    REPLY,
  );
});

test.each([[{ url, body }], [body]])("an application's queue takes it as %j", async (data) => {
  const bullmq = bullmqAt(service.redisUrl);
  const job = await bullmq.queue("mine").add("n", data);
  expect(await job.waitUntilFinished(bullmq.events("mine"), 60_000)).toMatchObject(REPLY);
});
