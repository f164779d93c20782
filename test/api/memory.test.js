// The API's memory under the heaviest legal clients, and its event loop under the costliest requests.
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Producer } from "../../dist/index.js";
import { bullmqAt } from "../support/bullmq.js";
import {
  CHAT,
  chat,
  costlySchema,
  digestOf,
  HEAVY_FLAGS,
  LARGE_BODY,
  MAXIMAL_REPLY,
  MIB,
  manyKeys,
  open,
  peaksDuring,
  runBatch,
  runUnread,
  startBystander,
  times,
} from "../support/heavy.js";
import { eventsOf, jobKeys, post } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const SLOW = { timeout: 600_000 };
let fleet;

beforeAll(async () => {
  fleet = await startFleet({ workerFlags: [...HEAVY_FLAGS, "--queue", "mine"] });
});
afterAll(() => fleet?.stop());

/** How far the API and Redis rose over what they held before, while a bystander was served without a fault. */
async function risesDuring(work) {
  await fleet.api.restart();
  const bystander = startBystander(fleet);
  const measured = peaksDuring({ api: fleet.api.pid, redis: fleet.redis.pid }, work);
  const { start, peak } = await measured.finally(() => bystander.stop());
  expect(bystander.seen.faults).toEqual([]);
  return { api: (peak.api - start.api) / MIB, redis: (peak.redis - start.redis) / MIB };
}

describe("a result with the most logprobs", () => {
  let path;
  beforeAll(async () => {
    path = `/v1/jobs/${await runUnread(fleet, MAXIMAL_REPLY)}`;
  });

  test("reaches 20 readers at once, who cost neither the API nor Redis a copy each", SLOW, async () => {
    let answers;
    const rises = await risesDuring(async () => {
      answers = await times(20, async () => digestOf(await open(fleet, path)));
    });
    expect(answers).toEqual(Array(20).fill({ ...answers[0], status: 200 }));
    expect(answers[0].bytes).toBeGreaterThan(15 * MIB);
    expect(rises.api).toBeLessThan(64);
    expect(rises.redis).toBeLessThan(16);
  });

  test("costs little for 20 readers who stop reading, and is whole when one goes on", SLOW, async () => {
    let responses;
    const rises = await risesDuring(async () => {
      responses = await times(20, () => open(fleet, path));
      await sleep(1000);
    });
    expect(rises.api).toBeLessThan(64);
    const { result } = await json(responses.pop());
    expect(result.choices.map(({ logprobs }) => logprobs.content.length)).toEqual(Array(16).fill(775));

    // One that has begun cannot be told of the deletion, so its connection is cut.
    await fleet.call("DELETE", path);
    await expect(json(responses.pop())).rejects.toThrow("aborted");
    for (const response of responses) response.destroy();
    expect((await jobKeys(fleet.redis.client)).filter((key) => key.endsWith(path.slice(-32)))).toEqual([]);
  });
});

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
    for (const read of ways) {
      expect(await read()).toEqual(job);
      const record = `{plateau}:job:${job.id}`;
      const moves = fleet.redis.client.multi().del(`{plateau}:result:${job.id}`).hdel(record, "result_bytes");
      await moves.hset(record, "v", 1, "result", stored).exec();
      expect(await read()).toEqual(job);
    }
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

test("50 bodies of 4 MiB wait their turn", SLOW, async () => {
  const rises = await risesDuring(() => times(50, () => runUnread(fleet, LARGE_BODY)));
  expect(rises.api).toBeLessThan(240);
});

test("a batch of 4 MiB rows is never in memory whole", SLOW, async () => {
  const rises = await risesDuring(async () => {
    expect((await runBatch(fleet, Array(60).fill(LARGE_BODY))).request_counts.completed).toBe(60);
  });
  expect(rises.api).toBeLessThan(240);
});

test("/detokenize and /tokenize refuse an answer that is too large, and the worker goes on", async () => {
  const refusal = { status: 400, body: { error: { code: "answer_too_large" } } };
  expect(await fleet.call("POST", "/detokenize", { tokens: Array(1e6).fill(511) })).toMatchObject(refusal);
  expect(await fleet.call("POST", "/tokenize", { prompt: "~".repeat(1.1e6) })).toMatchObject(refusal);
  expect((await fleet.call("POST", "/detokenize", { tokens: [72, 105] })).body).toEqual({ prompt: "Hi" });
});

describe("most of the work is done off the event loop, for", () => {
  const ticksIn = (path) => {
    const [user, system] = readFileSync(path, "latin1").split(") ")[1].split(" ").slice(11, 13);
    return Number(user) + Number(system);
  };

  /** The main thread's share of the processor time that the process takes. A busy machine does not change it. */
  async function loopShare(pid, work) {
    const read = () => [ticksIn(`/proc/${pid}/task/${pid}/stat`), ticksIn(`/proc/${pid}/stat`)];
    const before = read();
    await work();
    const [loop, all] = read().map((ticks, index) => ticks - before[index]);
    return loop / all;
  }

  const expectRefusal = async (body, code) =>
    expect((await fleet.call("POST", CHAT, body)).body.error.code).toBe(code);

  test.each([
    ["a costly schema", (seed) => expectRefusal(costlySchema(seed), "schema_too_large")],
    ["240,000 unknown keys", () => expectRefusal(manyKeys(), "unsupported_field")],
    [
      "a batch's costly schemas",
      async (seed) => expect((await runBatch(fleet, [costlySchema(seed)])).request_counts.failed).toBe(1),
    ],
  ])("%s", SLOW, async (_, work) => {
    expect(await loopShare(fleet.api.pid, () => times(3, work))).toBeLessThan(0.4);
  });

  test("a costly schema that only a worker sees", SLOW, async () => {
    const bullmq = bullmqAt(fleet.redisUrl);
    const [queue, events] = [bullmq.queue("mine"), bullmq.events("mine")];
    const refuse = async (seed) => {
      const job = await queue.add("costly", costlySchema(seed));
      await expect(job.waitUntilFinished(events)).rejects.toThrow("too much work");
    };
    expect(await loopShare(fleet.workers[0].pid, () => times(3, refuse))).toBeLessThan(0.4);
  });

  test("megabytes of brackets in a chat", SLOW, async () => {
    const body = chat({ chat_template_kwargs: { unused: "<|".repeat(MIB / 2) } });
    expect(await loopShare(fleet.workers[0].pid, () => times(3, () => runUnread(fleet, body)))).toBeLessThan(
      0.4,
    );
  });
});

test("past --max-connections a request gets a 429, and hanging up makes room, pipelined or not", async () => {
  const { id } = await fleet.submit({ prompt: "a", max_tokens: 1 });
  await fleet.finished(id);
  await fleet.workers[0].stop();
  await fleet.api.restart(["--max-connections", 3]);
  const waiting = await fleet.submit({ prompt: "a" });
  const socket = connect(new URL(fleet.url).port, "127.0.0.1");
  socket.write(`GET /v1/jobs/${waiting.id}?wait=600 HTTP/1.1\r\nHost: localhost\r\n\r\n`.repeat(3));
  const read = () => fleet.call("GET", `/v1/jobs/${id}`);
  await sleep(500);
  expect(await read()).toMatchObject({ status: 429, body: { error: { code: "too_many_connections" } } });
  expect((await fleet.call("GET", "/healthz")).status).toBe(200);
  socket.destroy();
  await until(async () => (await read()).status === 200);
  const waits = await times(3, () => fleet.call("GET", `/v1/jobs/${waiting.id}?wait=1`));
  expect(waits.map(({ status }) => status)).toEqual([200, 200, 200]);
});
