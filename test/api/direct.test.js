import { request } from "node:http";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import {
  cancelJob,
  ENDLESS,
  eventsOf,
  idleWorker,
  jobKeys,
  jobWith,
  longFlags,
  longModel,
  post,
  startEndless,
  tokens,
  workerWhere,
} from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const URL = "/v1/completions";
let fleet;

beforeAll(async () => {
  const apiFlags = ["--max-top-logprobs", 256];
  const workerFlags = [...apiFlags, ...longFlags(2), "--look-ahead", 1];
  fleet = await startFleet({ model: await longModel(), apiFlags, workerFlags });
});
afterAll(() => fleet?.stop());

const textOf = (events) => events.map(({ data }) => JSON.parse(data).choices[0]?.text ?? "").join("");
const chunksOf = (events) => events.filter(({ event }) => event === "chunk");
const erased = (id) => until(async () => !(await jobKeys(fleet.redis.client)).join().includes(id));

function follow(id, lastEventId) {
  const headers = lastEventId === undefined ? {} : { "last-event-id": lastEventId };
  return fetch(`${fleet.url}/v1/jobs/${id}/events`, { headers });
}

describe("a direct call", () => {
  test("answers in OpenAI's shape with its receipt, and leaves nothing in Redis", async () => {
    const listed = async () => (await fleet.call("GET", "/v1/jobs")).body.data.map(({ id }) => id);
    const before = await listed();
    const { status, headers, body } = await fleet.call("POST", URL, tokens(8));
    expect(status).toBe(200);
    const usage = { completion_tokens: 8 };
    expect(body).toMatchObject({ object: "text_completion", usage, memory: { retained_bytes: 0 } });
    expect(await listed()).toEqual(before);
    await erased(headers.get("x-request-id"));
  });

  test("streams the same text, then its usage, then [DONE]", async () => {
    const whole = (await fleet.call("POST", URL, tokens(300))).body;
    const response = await post(
      fleet,
      URL,
      tokens(300, { stream: true, stream_options: { include_usage: true } }),
    );
    expect(response.headers.get("content-type")).toMatch(/^text\/event-stream/);
    const events = await eventsOf(response);
    expect(events.pop().data).toBe("[DONE]");
    expect(JSON.parse(events.at(-1).data).usage).toEqual(whole.usage);
    expect(textOf(events)).toBe(whole.choices[0].text);
    await erased(response.headers.get("x-request-id"));
  });

  test.each([false, true])("is cancelled when its caller hangs up (stream: %s)", async (stream) => {
    // The worker's last report may still count another test's job as running.
    await idleWorker(fleet);
    const before = await jobKeys(fleet.redis.client);
    const line = new AbortController();
    // Kept until the end, since fetch hangs up by itself when a response is garbage collected.
    const response = post(fleet, URL, { ...ENDLESS, stream }, { signal: line.signal }).catch(() => {});
    await workerWhere(fleet, (worker) => worker.jobs_running === 1);
    line.abort();
    await response;
    await idleWorker(fleet);
    await until(async () => (await jobKeys(fleet.redis.client)).every((key) => before.includes(key)));
  });

  test("whose caller does not read stalls nobody, and waits in Redis", async () => {
    // About 16 MB of chunks, which is more than the sockets between here and the API hold.
    const body = { messages: [{ role: "user", content: "Hi" }], max_tokens: 1000, ignore_eos: true };
    Object.assign(body, { logprobs: true, top_logprobs: 256, stream: true });
    const headers = { "content-type": "application/json" };
    const call = request(`${fleet.url}/v1/chat/completions`, { method: "POST", headers });
    const response = await new Promise((resolve) => call.on("response", resolve).end(JSON.stringify(body)));
    const id = response.headers["x-request-id"];
    await jobWith(fleet, id, { status: "completed" });
    expect((await fleet.call("POST", URL, tokens(2))).status).toBe(200);
    // The API erases a call once it has read the last chunk, so these are still unread.
    expect(await fleet.redis.client.exists(`{plateau}:chunks:${id}`)).toBe(1);

    const events = await eventsOf({ body: response });
    expect(events.pop().data).toBe("[DONE]");
    const scored = events.flatMap(({ data }) => JSON.parse(data).choices[0].logprobs?.content ?? []);
    expect(scored).toHaveLength(1000);
    await erased(id);
  });

  test("ends with an error, and no repeated text, when its engine dies in mid-stream", async () => {
    const { engine_pid, restarts } = await idleWorker(fleet);
    const response = await post(fleet, URL, { ...ENDLESS, stream: true });
    process.kill(engine_pid, "SIGKILL");
    const events = await eventsOf(response);
    expect(JSON.parse(events.at(-1).data).error.code).toBe("stream_interrupted");
    await workerWhere(
      fleet,
      (worker) => worker.state === "ready" && worker.restarts.crash === restarts.crash + 1,
    );
  });
});

describe("a job's events", () => {
  test("give its status, its text, and last of all the finished job", async () => {
    const { id } = await fleet.submit(tokens(300, { stream: true }));
    const events = await eventsOf(await follow(id));
    const job = await fleet.finished(id);
    expect(events.at(-1)).toEqual({ id: "end", event: "status", data: JSON.stringify(job) });
    expect(textOf(chunksOf(events))).toBe(job.result.choices[0].text);
  });

  test("of a job that does not stream are its changes of status", async () => {
    const { id } = await startEndless(fleet);
    const response = await follow(id);
    await cancelJob(fleet, id);
    const statuses = (await eventsOf(response)).map(({ data }) => JSON.parse(data).status);
    expect(statuses).toEqual(["in_progress", "cancelled"]);
  });

  test("resume by Last-Event-ID with no gap and no repeat, and hanging up cancels nothing", async () => {
    const { id } = await startEndless(fleet, { stream: true });
    const first = chunksOf(await eventsOf(await follow(id), 20));
    const second = chunksOf(await eventsOf(await follow(id, first.at(-1).id), 20));
    await jobWith(fleet, id, { status: "in_progress" });
    await cancelJob(fleet, id);
    const rest = chunksOf(await eventsOf(await follow(id, second.at(-1).id)));
    expect([...first, ...second, ...rest]).toEqual(chunksOf(await eventsOf(await follow(id))));

    expect((await follow(id, "end")).status).toBe(204);
    expect((await (await follow(id, "soon")).json()).error.param).toBe("Last-Event-ID");
  });

  test("say that the text so far is void when the job starts over", async () => {
    const { id } = await startEndless(fleet, { stream: true });
    const before = chunksOf(await eventsOf(await follow(id), 6));
    const { engine_pid, restarts } = await workerWhere(fleet, (worker) => worker.engine_pid);
    process.kill(engine_pid, "SIGKILL");
    await workerWhere(fleet, (worker) => worker.restarts.crash > restarts.crash && worker.jobs_running === 1);
    const after = await eventsOf(await follow(id, before.at(-1).id), 7);
    expect(after.slice(0, 2).map(({ event }) => event)).toEqual(["status", "restart"]);
    expect(textOf(chunksOf(after))).toBe(textOf(before));
    expect((await cancelJob(fleet, id)).attempts).toBe(2);
  });
});

describe("the tokenizer routes", () => {
  test("answer while the worker is full and jobs wait", async () => {
    const jobs = [await startEndless(fleet, { n: 2 })];
    for (let count = 0; count < 3; count++) jobs.push(await fleet.submit(ENDLESS, { priority: 1 }));
    await workerWhere(fleet, (worker) => worker.jobs_waiting === 1);

    const prompt = "Once upon a time, 🙂";
    const { body } = await fleet.call("POST", "/tokenize", { prompt });
    expect(body).toMatchObject({ count: body.tokens.length, max_model_len: 65_536 });
    expect((await fleet.call("POST", "/detokenize", { tokens: body.tokens })).body).toEqual({ prompt });
    const statuses = [];
    for (const { id } of jobs.toReversed()) statuses.push((await cancelJob(fleet, id)).status);
    expect(statuses).toEqual(Array(4).fill("cancelled"));
    expect((await jobKeys(fleet.redis.client)).filter((key) => key.includes("answer"))).toEqual([]);
  });

  test("name the end token, and refuse what is no token", async () => {
    const { eos_token } = (await fleet.call("GET", "/tokenizer_info")).body;
    expect((await fleet.call("POST", "/tokenize", { prompt: eos_token })).body.count).toBe(1);
    const { status, body } = await fleet.call("POST", "/detokenize", { tokens: [512] });
    expect([status, body.error.param]).toEqual([400, "tokens"]);
  });
});
