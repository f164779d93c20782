// A stream's terminal event comes only once the job's record is final. The worker reaches Redis through a proxy that
// holds back the command which ends a job, so each test can look at the moment in between for as long as it likes.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { afterAll, beforeAll, expect, test } from "vitest";
import { readServerEvents } from "../../dist/client/server-events.js";
import { bytesOf, only } from "../support/engines.js";
import { post, SMALL_FLAGS, tokens } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

/** The name of an argument that only the script which ends a job takes. */
const FINISH = "\r\nretries\r\n";
const RESPONSE = { input: "Hi", max_output_tokens: 3, logit_bias: only(bytesOf("a")), stream: true };
const WITH_USAGE = { stream: true, stream_options: { include_usage: true } };
const CHAT = { messages: [{ role: "user", content: "Hi" }], max_tokens: 3, ignore_eos: true, ...WITH_USAGE };

async function startProxy(redisPath) {
  let onFinish;
  const server = createServer((worker) => {
    const redis = connect(redisPath);
    worker.on("data", (bytes) => {
      if (!onFinish || !bytes.includes(FINISH)) return redis.write(bytes);
      worker.pause();
      onFinish(() => redis.write(bytes, () => worker.resume()));
      onFinish = undefined;
    });
    redis.pipe(worker);
    worker.on("error", () => {}).on("close", () => redis.destroy());
    redis.on("error", () => {});
  });
  const path = `${redisPath}.proxy`;
  await once(server.listen(path), "listening");
  return {
    path,
    /** Resolves when the next job's end has been held back, to the function that lets it through. */
    holdNextFinish: () =>
      new Promise((resolve) => {
        onFinish = resolve;
      }),
    close: () => server.close(),
  };
}

let fleet, proxy;
beforeAll(async () => {
  fleet = await startFleet({ workers: 0, workerFlags: SMALL_FLAGS });
  proxy = await startProxy(fleet.redisUrl);
  await fleet.addWorker(["--redis", proxy.path]);
});
afterAll(async () => {
  proxy?.close();
  await fleet?.stop();
});

/** The chunks or typed events of a stream, whichever route sends it. */
async function* chunksOf(response) {
  for await (const { event, data } of readServerEvents((await response).body))
    if (event !== "status" && data !== "[DONE]") yield JSON.parse(data);
}

const isTerminal = ({ type, choices }) =>
  choices ? choices.every((choice) => choice.finish_reason) : /^response\.(completed|incomplete)$/.test(type);

/** Opens a stream, and reads all that it can send while the job's end is held back. */
async function openHeld(open) {
  const held = proxy.holdNextFinish();
  const chunks = chunksOf(open());
  const release = await held;
  const { client } = fleet.redis;
  const [id] = await client.zrange("{plateau}:deadlines", 0, 0);
  const early = [];
  const count = await client.llen(`{plateau}:chunks:${id}`);
  while (early.length < count) early.push((await chunks.next()).value);
  return { id, early, chunks, release };
}

/** Hangs up at the first terminal chunk, as a client that leaves its loop does. */
async function leaveAtTerminal(chunks) {
  for await (const chunk of chunks) if (isTerminal(chunk)) return chunk;
}

const completedJobs = async () =>
  (await fleet.call("GET", "/v1/usage")).body.data.reduce((sum, day) => sum + day.requests, 0);

const replay = async () => {
  const { body } = await fleet.call("POST", "/v1/responses", {
    ...RESPONSE,
    stream: false,
    background: true,
  });
  return fetch(`${fleet.url}/v1/responses/${body.id}?stream=true`);
};

test.each([
  ["a stored response", () => post(fleet, "/v1/responses", RESPONSE)],
  ["a background response", () => post(fleet, "/v1/responses", { ...RESPONSE, background: true })],
  ["a replay", replay],
])("at the terminal event of %s, a client may leave, read it and go on from it", async (_name, open) => {
  const { early, chunks, release } = await openHeld(open);
  release();
  expect(early.filter(isTerminal)).toEqual([]);
  const { response } = await leaveAtTerminal(chunks);
  const next = { ...RESPONSE, stream: false, previous_response_id: response.id };
  expect((await fleet.call("POST", "/v1/responses", next)).status).toBe(200);
  expect((await fleet.call("GET", `/v1/responses/${response.id}`)).body).toMatchObject(response);
});

test.each([
  ["/v1/chat/completions", CHAT],
  ["/v1/completions", tokens(3, WITH_USAGE)],
  ["/v1/responses", { ...RESPONSE, store: false }],
])(
  "a client that leaves a direct call to %s at its terminal chunk has its usage counted",
  async (url, body) => {
    const before = await completedJobs();
    const { early, chunks, release } = await openHeld(() => post(fleet, url, body));
    release();
    expect(early.filter(isTerminal)).toEqual([]);
    await leaveAtTerminal(chunks);
    expect(await completedJobs()).toBe(before + 1);
  },
);

test("among a job's events, the last of several choices finishes only once the job has its result", async () => {
  const follow = async () =>
    fetch(`${fleet.url}/v1/jobs/${(await fleet.submit({ ...CHAT, n: 2 })).id}/events`);
  const { id, early, chunks, release } = await openHeld(follow);
  release();
  expect(early.filter(isTerminal)).toHaveLength(1);
  await leaveAtTerminal(chunks);
  expect((await fleet.call("GET", `/v1/jobs/${id}`)).body.status).toBe("completed");
});

test("a response whose cancel comes just before its end never says that it completed", async () => {
  const { id, early, chunks, release } = await openHeld(replay);
  const cancelled = fleet.call("POST", `/v1/jobs/${id}/cancel`);
  await until(() => fleet.redis.client.hexists(`{plateau}:job:${id}`, "stop"));
  release();
  expect((await cancelled).body.status).toBe("cancelled");
  expect([...early.filter(isTerminal), await leaveAtTerminal(chunks)]).toEqual([undefined]);
});
