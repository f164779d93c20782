// Results that are too long for one read from Redis are whole by every route, and the tokenizer's are bounded.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Producer } from "../../dist/index.js";
import { chat, HEAVY_FLAGS, runBatch } from "../support/heavy.js";
import { eventsOf, post } from "../support/jobs.js";
import { startRedis } from "../support/redis.js";
import { startFleet } from "../support/service.js";

let fleet;

beforeAll(async () => {
  fleet = await startFleet({ workerFlags: HEAVY_FLAGS });
});
afterAll(() => fleet?.stop());

describe("a result of several ranges", () => {
  const prompt = "é€🙂".repeat(60);
  const body = { prompt, echo: true, logprobs: 20, max_tokens: 2, temperature: 0, ignore_eos: true };

  test("is the same by every way of reading it, also as release 1 stored it", async () => {
    const job = await fleet.run(body);
    const stored = JSON.stringify(job.result);
    expect(stored.length).toBeGreaterThan(128 * 1024);
    const direct = (await fleet.call("POST", "/v1/completions", body)).body;
    expect(direct).toMatchObject({ choices: job.result.choices, memory: { retained_bytes: 0 } });

    const producer = await Producer.connect({ redis: fleet.redisUrl });
    const ways = [
      async () => (await fleet.call("GET", `/v1/jobs/${job.id}`)).body,
      async () => (await fleet.call("GET", "/v1/jobs?limit=1")).body.data[0],
      async () =>
        JSON.parse((await eventsOf(await fetch(`${fleet.url}/v1/jobs/${job.id}/events`))).at(-1).data),
      () => producer.get(job.id),
    ];
    for (const read of ways) expect(await read()).toEqual(job);

    const { client } = fleet.redis;
    const record = `{plateau}:job:${job.id}`;
    const asRelease1 = await startRedis();
    onTestFinished(() => asRelease1.stop());
    const { result_bytes: _, ...fields } = await client.hgetall(record);
    await asRelease1.client
      .multi()
      .set("{plateau}:format", 1)
      .hset(record, { ...fields, v: 1, result: stored })
      .exec();
    const upgraded = await Producer.connect({ redis: asRelease1.url });
    expect(await upgraded.get(job.id)).toEqual(job);
    expect(await asRelease1.client.hgetall(record)).toEqual(await client.hgetall(record));
    await upgraded.close();
    await producer.close();
  });

  test("is whole as one chunk of a stream, wherever its characters fall", async () => {
    const [whole] = (await fleet.call("POST", "/v1/completions", body)).body.choices;
    const events = await eventsOf(await post(fleet, "/v1/completions", { ...body, stream: true }));
    expect(events[0].data.length).toBeGreaterThan(128 * 1024);
    const choices = events.slice(0, -1).map(({ data }) => JSON.parse(data).choices[0]);
    expect(choices.map(({ text }) => text).join("")).toBe(whole.text);
    expect(choices.flatMap(({ logprobs }) => logprobs.top_logprobs)).toEqual(whole.logprobs.top_logprobs);
  });

  test("is whole as a batch's row, in its file and in the results route", async () => {
    const row = chat({ max_tokens: 100, ignore_eos: true, logprobs: true, top_logprobs: 20 });
    const batch = await runBatch(fleet, [row, chat({ n: 0 }), row]);
    const read = async (path) =>
      (await (await fetch(fleet.url + path)).text()).trimEnd().split("\n").map(JSON.parse);
    const [first, refused, last] = await read(`/v1/batches/${batch.id}/results`);
    expect(await read(`/v1/files/${batch.output_file_id}/content`)).toEqual([first, last]);
    expect(refused.response.status_code).toBe(400);
    expect(last.response.body.choices[0].logprobs.content).toHaveLength(100);
    expect(batch.usage.output_tokens).toBe(200);
  });
});

test("/detokenize and /tokenize refuse an answer that is too large, and the worker goes on", async () => {
  const refusal = { status: 400, body: { error: { code: "answer_too_large" } } };
  expect(await fleet.call("POST", "/detokenize", { tokens: Array(1e6).fill(511) })).toMatchObject(refusal);
  expect(await fleet.call("POST", "/tokenize", { prompt: "~".repeat(1.1e6) })).toMatchObject(refusal);
  expect((await fleet.call("POST", "/detokenize", { tokens: [72, 105] })).body).toEqual({ prompt: "Hi" });
});
