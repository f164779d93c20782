import { execFileSync } from "node:child_process";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { parseRedisUrl } from "../../dist/queue/redis/address.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import {
  cancelJob,
  ENDLESS,
  eventsOf,
  longFlags,
  longModel,
  post,
  startEndless,
  tokens,
  workerWhere,
} from "../support/jobs.js";
import { freePort, until } from "../support/processes.js";
import { startRedis } from "../support/redis.js";
import { plateau, startFleet } from "../support/service.js";

const JOB = { url: "/v1/completions", body: tokens(3) };

test.each(["api", "worker"])("plateau %s refuses a Redis that evicts", async (role) => {
  const redis = await startRedis({ args: ["--maxmemory-policy", "allkeys-lru"] });
  onTestFinished(() => redis.stop());
  const command = plateau([role, "--redis", redis.url], {
    env: { PLATEAU_PORT: "0", PLATEAU_DATA_DIR: dirname(redis.url), PLATEAU_MODEL: await longModel() },
  });
  expect(await command.exited).toBe(1);
  expect(command.output()).toMatch(/^plateau: .*allkeys-lru.*noeviction\.\n$/);
});

test("data of another format, and an address that is none, are refused", async () => {
  const redis = await startRedis({ tcp: true });
  onTestFinished(() => redis.stop());
  await redis.client.set("{plateau}:format", 3);
  await expect(connectRedis(redis.url, "patient")).rejects.toThrow(/format version 3.*reads version 2/);
  await expect(connectRedis(new URL(redis.url).host, "patient")).rejects.toThrow(/must be a redis:\/\//);
  await expect(connectRedis("redis+sentinel://127.0.0.1/", "patient")).rejects.toThrow(/HOST:PORT\/NAME/);
});

test.each(["redis://:100%sure@127.0.0.1", "redis+sentinel://ops:100%sure@127.0.0.1,127.0.0.1/main"])(
  "a bare percent sign in a password is named, and the password is not",
  (url) => {
    expect(() => parseRedisUrl(url)).toThrow(/^--redis has a % (?!.*sure).* as %25\.$/);
    expect(parseRedisUrl(url.replace("%", "%25")).password).toBe("100%sure");
  },
);

describe("Redis is not taken for lost", () => {
  async function connected(timeoutMs) {
    const server = await startRedis();
    const redis = await connectRedis(server.url, "fail-fast", undefined, timeoutMs);
    onTestFinished(() => server.stop());
    onTestFinished(() => redis.disconnect());
    return { server, redis };
  }

  test("by a process that was busy for longer than the timeout", async () => {
    const { redis } = await connected(2000);
    const answer = redis.ping();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4500);
    expect(await answer).toBe("PONG");
  });

  test("when it stalls for two seconds, as on a busy disk", async () => {
    const { server, redis } = await connected();
    server.pause();
    setTimeout(server.resume, 2000);
    expect(await redis.ping()).toBe("PONG");
  });
});

describe("Redis behind TLS and a password", () => {
  const password = "p@ss/w:rd#1";
  let folder;
  let redis;
  let url;
  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), "plateau-tls-"));
    const [cert, key] = [join(folder, "cert.pem"), join(folder, "key.pem")];
    const subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1";
    const make = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 ${subject}`;
    execFileSync("openssl", [...make.split(" "), "-keyout", key, "-out", cert], { stdio: "ignore" });
    const port = String(await freePort());
    const args = [
      "--tls-port",
      port,
      "--tls-cert-file",
      cert,
      "--tls-key-file",
      key,
      "--tls-auth-clients",
      "no",
    ];
    redis = await startRedis({ args, password });
    url = `rediss://:${encodeURIComponent(password)}@127.0.0.1:${port}/2`;
  });
  afterAll(async () => {
    await redis?.stop();
    await rm(folder, { recursive: true });
  });

  test("carries jobs, streams and control calls", async () => {
    const flags = ["--redis", url];
    const env = { NODE_EXTRA_CA_CERTS: join(folder, "cert.pem") };
    const fleet = await startFleet({ apiFlags: flags, workerFlags: [...flags, "--context", 512], env });
    onTestFinished(() => fleet.stop());
    const { id, status } = await fleet.run(JOB.body);
    expect(status).toBe("completed");
    expect((await fleet.call("POST", JOB.url, { ...JOB.body, stream: true })).body).toContain("[DONE]");
    expect((await fleet.call("POST", "/tokenize", { prompt: "a" })).body.tokens).toEqual([97]);
    await redis.client.select(2);
    expect(await redis.client.exists(`{plateau}:job:${id}`)).toBe(1);
    expect(fleet.api.output() + fleet.workers[0].output()).not.toMatch(/p(@|%40)ss/);
  });

  test("an unknown certificate and a wrong password are named", async () => {
    await expect(connectRedis(url, "patient")).rejects.toThrow(
      /^Cannot use Redis at [\d.:]+ self.signed certificate$/,
    );
    await expect(connectRedis(redis.url, "patient")).rejects.toThrow(/NOAUTH/);
  });
});

describe("with Redis away", () => {
  let fleet;
  beforeEach(async () => {
    fleet = await startFleet({
      model: await longModel(),
      workerFlags: longFlags(2),
      apiFlags: ["--redis-timeout", "3s"],
    });
  });
  afterEach(() => fleet?.stop());

  async function expectOutage() {
    const calls = [
      ["POST", "/v1/jobs", JOB],
      ["POST", JOB.url, JOB.body],
      ["POST", "/tokenize", { prompt: "a" }],
      ["GET", "/v1/jobs"],
      ["GET", "/readyz"],
    ];
    for (const { status, headers, body } of await Promise.all(calls.map((call) => fleet.call(...call)))) {
      expect([status, body.error.code, headers.get("retry-after")]).toEqual([503, "redis_unavailable", "1"]);
    }
    expect((await fleet.call("GET", "/healthz")).status).toBe(200);
  }

  async function expectRecovery() {
    await until(async () => (await fleet.call("GET", "/readyz")).status === 200);
    expect((await fleet.run(JOB.body)).status).toBe("completed");
  }

  test.each([
    ["killed", (redis) => redis.kill(), (redis) => redis.restart()],
    ["silent", (redis) => redis.pause(), (redis) => redis.resume()],
  ])("and %s, calls get a 503, and work goes on when it is back", async (_name, takeAway, bringBack) => {
    const endless = await startEndless(fleet);
    const stream = await post(fleet, JOB.url, tokens(1000, { stream: true, logprobs: 0 }));
    await takeAway(fleet.redis);
    await expectOutage();
    await bringBack(fleet.redis);
    await expectRecovery();
    const events = await eventsOf(stream);
    expect(events.pop().data).toBe("[DONE]");
    expect(events.flatMap(({ data }) => JSON.parse(data).choices[0].logprobs?.tokens ?? [])).toHaveLength(
      1000,
    );
    expect(await cancelJob(fleet, endless.id)).toMatchObject({ attempts: 1, memory: { retained_bytes: 0 } });
  });

  test("out of memory, a submission gets a 503", async () => {
    await fleet.redis.client.config("SET", "maxmemory", "1");
    const { status, body } = await fleet.call("POST", "/v1/jobs", JOB);
    await fleet.redis.client.config("SET", "maxmemory", "0");
    expect([status, body.error.message]).toEqual([503, expect.stringContaining("OOM")]);
    await expectRecovery();
  });

  test("and back empty, the worker registers again", async () => {
    await fleet.redis.client.multi().flushall().script("FLUSH").exec();
    await workerWhere(fleet);
    await expectRecovery();
  });

  test("and back empty under a direct call, that gets a 503", async () => {
    const call = fleet.call("POST", JOB.url, ENDLESS);
    await workerWhere(fleet, ({ jobs_running }) => jobs_running === 1);
    await fleet.redis.client.flushall();
    const { status, body } = await call;
    expect([status, body.error.code]).toEqual([503, "job_lost"]);
  });

  test("SIGTERM still ends the API and the worker", async () => {
    await startEndless(fleet);
    await fleet.redis.kill();
    expect(await Promise.all([fleet.api, ...fleet.workers].map((part) => part.kill("SIGTERM")))).toEqual([
      0, 0,
    ]);
  });
});
