// /v1/responses against the Open Responses schema, and what a response shows of its request.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import OpenAI from "openai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { RANGE_BYTES } from "../../dist/protocol/process-plan.js";
import { bytesOf, only } from "../support/engines.js";
import { longFlags, longModel } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { pythonPath } from "../support/python.js";
import { startService } from "../support/service.js";

const saying = (count, more) => ({
  input: "Hi",
  max_output_tokens: count,
  logit_bias: only(bytesOf("a")),
  ...more,
});
const CLOCK = { type: "function", name: "clock" };

let service;
let responses;
beforeAll(async () => {
  service = await startService({ model: await longModel(), flags: longFlags(4) });
  ({ responses } = new OpenAI({ baseURL: `${service.url}/v1`, apiKey: "none", maxRetries: 0 }));
});
afterAll(() => service?.stop());

async function faultsOf(values) {
  const python = await pythonPath(["openresponses-types==2.4.0"]);
  const script = join(import.meta.dirname, "open_responses.py");
  return execFileSync(python, [script], { input: JSON.stringify(values), encoding: "utf8" });
}

async function all(iterable) {
  const items = [];
  for await (const item of await iterable) items.push(item);
  return items;
}

const reaching = (status, id) =>
  until(
    async () => responses.retrieve(id).then((response) => response.status === status && response),
    status,
  );

test("a response passes the schema in every state, and repeats its settings in each", async () => {
  const settings = { instructions: "Be brief.", temperature: 0.5, top_logprobs: 1, background: true };
  const queued = await responses.create(saying(60_000, settings));
  const running = await reaching("in_progress", queued.id);
  await responses.cancel(queued.id);
  const streams = await Promise.all(
    [saying(2), { input: "Time?", tools: [CLOCK], tool_choice: CLOCK }, saying(2 ** 20)].map((body) =>
      all(responses.create({ ...body, ...settings, stream: true })),
    ),
  );
  const states = [queued, running, await reaching("cancelled", queued.id)];
  for (const events of streams) states.push(await responses.retrieve(events.at(-1).response.id));
  const statuses = ["queued", "in_progress", "cancelled", "incomplete", "completed", "failed"];
  expect(states).toMatchObject(statuses.map((status) => ({ status, ...settings })));
  expect(await faultsOf([...states, ...streams.flat()])).toBe("");
  expect(await faultsOf([{ ...queued, store: undefined }])).toContain("store");
});

test("settings too long for a job's record show only with the answer", async () => {
  const instructions = "x".repeat(9000);
  const { id, ...queued } = await responses.create(saying(1, { instructions, background: true }));
  expect(queued).toMatchObject({ instructions: null, max_output_tokens: 1 });
  expect(await reaching("incomplete", id)).toMatchObject({ instructions });
});

test("input_items lists a turn's input and that of the turns before it, in pages and in either order", async () => {
  const first = await responses.create(saying(2, { input: "One" }));
  const second = await responses.create(saying(1, { input: "Two", previous_response_id: first.id }));
  await responses.create(saying(1, { input: undefined, previous_response_id: second.id }));
  const textsOf = async ({ id }, query) =>
    (await all(responses.inputItems.list(id, query))).map(
      ({ role, content }) => `${role}: ${content[0].text}`,
    );
  const texts = ["user: One", "assistant: aa", "user: Two"];
  expect(await textsOf(second, { limit: 2, order: "asc" })).toEqual(texts);
  expect(await textsOf(second)).toEqual(texts.toReversed());
  expect(await textsOf(first)).toEqual(texts.slice(0, 1));
  await expect(textsOf(first, { after: "nothing" })).rejects.toMatchObject({ status: 400, param: "after" });
  await expect(textsOf({ id: "resp_nothing" })).rejects.toMatchObject({ status: 404 });
});

test("input_items gives a page that is longer than a connection's buffer", async () => {
  const text = "é".repeat(RANGE_BYTES);
  const input = [
    { role: "user", content: text },
    { role: "assistant", content: "a" },
    { role: "user", content: "b" },
  ];
  const { id } = await responses.create(saying(1, { input, truncation: "auto" }));
  const { data } = await responses.inputItems.list(id, { order: "asc" });
  expect(data.map(({ content }) => content[0].text)).toEqual([text, "a", "b"]);
});
