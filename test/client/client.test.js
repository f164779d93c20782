import { once } from "node:events";
import { connect, createServer } from "node:net";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Client, PlateauError, Producer } from "../../dist/index.js";
import { ENDLESS, longFlags, longModel, tokens } from "../support/jobs.js";
import { startReceiver } from "../support/receiver.js";
import { startService } from "../support/service.js";

const job = (body, more) => ({ url: "/v1/completions", body, ...more });
let service;
let client;

beforeAll(async () => {
  const keys = ["shop=a", "lister=b", "retrier=c"].flatMap((key) => ["--api-key", key]);
  service = await startService({
    model: await longModel(),
    flags: [...longFlags(4), ...keys, "--max-stop-strings", 1],
  });
  client = new Client({ baseUrl: `${service.url}/v1/`, apiKey: "a" });
});
afterAll(() => service?.stop());

async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

/** A way to the service that breaks each connection once it has passed on `allowance(index)` bytes of answer. */
async function brittleProxy(allowance) {
  const proxy = { connections: 0 };
  const server = createServer((near) => {
    let left = allowance(proxy.connections++);
    const far = connect(Number(new URL(service.url).port), "127.0.0.1");
    for (const socket of [near, far]) socket.on("error", () => {});
    near.on("close", () => far.destroy()).pipe(far);
    far.on("close", () => near.end());
    far.on("data", (bytes) => {
      near.write(bytes.subarray(0, left));
      left -= bytes.length;
      if (left <= 0) far.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}` });
}

describe("the client", () => {
  test("submits, waits, cancels and deletes", async () => {
    const done = await client.wait((await client.submit(job(tokens(4)))).id);
    expect(done.result.usage.completion_tokens).toBe(4);
    expect(await client.get(done.id)).toEqual(done);

    const { id } = await client.submit(job(ENDLESS));
    await expect(client.wait(id, { signal: AbortSignal.timeout(50) })).rejects.toThrow(/aborted/);
    expect((await client.cancel(id)).status).toBe("cancelled");
    await client.delete(id);
    await expect(client.get(id)).rejects.toMatchObject({ status: 404, code: "job_not_found" });
  });

  test("lists jobs over several pages, models and workers", async () => {
    const lister = new Client({ baseUrl: service.url, apiKey: "b" });
    const jobs = await Promise.all(Array.from({ length: 105 }, () => lister.submit(job(tokens(1)))));
    const ids = (list) => list.map(({ id }) => id);
    expect(ids(await all(lister.list()))).toEqual(ids(jobs).sort().reverse());
    expect(await lister.models()).toMatchObject([{ id: "long" }]);
    expect(await lister.workers()).toMatchObject([{ pid: service.serve.pid }]);
  });

  test("throws a refusal as a PlateauError", async () => {
    const error = await client.submit(job(tokens(1, { top_p: 7 }))).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(PlateauError);
    expect(error).toMatchObject({ status: 400, param: "top_p" });
  });

  test("makes one job when the answer to a submission is lost", async () => {
    const proxy = await brittleProxy((index) => (index === 0 ? 0 : 1e9));
    const retrier = new Client({ baseUrl: proxy.url, apiKey: "c" });
    const { id } = await retrier.submit(job(tokens(1)));
    expect(proxy.connections).toBeGreaterThan(1);
    expect(await all(retrier.list())).toMatchObject([{ id }]);
  });

  test("takes up a broken stream of events where it stopped", async () => {
    const { id } = await client.submit(job(tokens(100, { stream: true })));
    const { result } = await client.wait(id);
    const proxy = await brittleProxy((index) => (index < 3 ? 1500 : 1e9));
    const events = await all(new Client({ baseUrl: proxy.url, apiKey: "a" }).events(id));
    expect(proxy.connections).toBeGreaterThan(3);
    expect(events.pop()).toMatchObject({ type: "status", job: { status: "completed" } });
    expect(events.map(({ chunk }) => chunk.choices[0].text).join("")).toBe(result.choices[0].text);
  });

  test.each([
    [503, 3],
    [500, 1],
  ])("after a bare %i, with two retries allowed, has asked %i times", async (status, count) => {
    const gateway = await startReceiver(() => status);
    onTestFinished(() => gateway.close());
    const models = new Client({ baseUrl: gateway.url, maxRetries: 2 }).models();
    await expect(models).rejects.toMatchObject({ status, code: "http_error" });
    expect(gateway.calls).toHaveLength(count);
  });

  test("waits as long as Retry-After asks", async () => {
    const gateway = await startReceiver(
      (_call, response) => void response.writeHead(429, { "retry-after": "1" }).end(),
    );
    onTestFinished(() => gateway.close());
    await expect(new Client({ baseUrl: gateway.url, maxRetries: 1 }).models()).rejects.toMatchObject({
      status: 429,
    });
    expect(gateway.calls[1].at - gateway.calls[0].at).toBeGreaterThanOrEqual(1000);
  });
});

describe("the producer", () => {
  let producer;
  beforeAll(async () => {
    producer = await Producer.connect({ redis: service.redisUrl, owner: "shop" });
  });
  afterAll(() => producer?.close());

  test("adds jobs that the API shows to the same owner, under the same idempotency keys", async () => {
    const options = { idempotencyKey: "order 17" };
    const done = await producer.wait((await producer.submit(job(tokens(4)), options)).id);
    expect(done.status).toBe("completed");
    expect(await client.submit(job(tokens(4)), options)).toEqual(done);

    const { id } = await client.submit(job(ENDLESS));
    expect((await producer.cancel(id)).status).toBe("cancelled");
  });

  test("obeys the API's limits, and refuses as it does", async () => {
    for (const body of [tokens(1, { stop: ["a", "b"] }), { prompt: [-1] }, { prompt: "x".repeat(5e6) }]) {
      const [ours, theirs] = await Promise.all(
        [producer, client].map((way) => way.submit(job(body)).catch((error) => error)),
      );
      expect(ours).toBeInstanceOf(PlateauError);
      expect([ours.status, ours.toJSON()]).toEqual([theirs.status, theirs.toJSON()]);
    }
  });

  test("refuses values that JSON cannot hold", async () => {
    const loop = {};
    loop.self = loop;
    for (const sent of [job(tokens(1, { temperature: Number.NaN })), job(tokens(1), { metadata: loop })]) {
      await expect(producer.submit(sent)).rejects.toMatchObject({ status: 400 });
    }
  });
});
