import { execFileSync } from "node:child_process";
import { mkdir, mkdtemp, readdir, readFile, rm, stat, symlink, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { Queue } from "bullmq";
import { Redis } from "ioredis";
import { pino } from "pino";
import { afterEach, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { PREFIX, queueName } from "../../dist/queue/keys.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { PrivateRedis } from "../../dist/queue/redis/private-redis.js";
import { provideRedisServer } from "../../dist/queue/redis/server.js";
import { bytesOfKeys, readJob, SMALL_FLAGS, storedBytes, tokens, workerWhere } from "../support/jobs.js";
import { tinyModel } from "../support/models.js";
import { isAlive, until } from "../support/processes.js";
import { plateau, startService } from "../support/service.js";

async function ask(url, question) {
  const redis = await connectRedis(url, "patient");
  return question(redis).finally(() => redis.disconnect());
}

const redisPid = (url) =>
  ask(url, async (redis) => Number(/process_id:(\d+)/.exec(await redis.info("server"))[1]));
const parentOf = (pid) => Number(execFileSync("ps", ["-o", "ppid=", "-p", pid]));
const gone = (...pids) => until(() => !pids.some(isAlive), `the end of ${pids}`);

async function scratch() {
  const folder = await mkdtemp(join(tmpdir(), "plateau-test-"));
  onTestFinished(() => rm(folder, { recursive: true, force: true }));
  return folder;
}

test("a full disk is named when it ends the private Redis", async () => {
  const dataDir = await scratch();
  const errors = [];
  const log = { info() {}, error: (message) => errors.push(message) };
  await (await PrivateRedis.start(dataDir, log)).close();
  const files = await readdir(dataDir, { recursive: true });
  const appended = join(
    dataDir,
    files.find((name) => /(incr|appendonly)\.aof$/.test(name)),
  );
  await rm(appended);
  // Every write to this device fails with ENOSPC.
  await symlink("/dev/full", appended);

  const redis = await PrivateRedis.start(dataDir, log);
  onTestFinished(() => redis.close());
  const client = new Redis(redis.url, { retryStrategy: null }).on("error", () => {});
  await expect(client.set("a", "b")).rejects.toThrow();
  expect(await until(() => errors[0])).toMatch(/The disk that holds .* is full.*No space left on device/);
});

describe("plateau serve", () => {
  let service;
  beforeEach(async () => {
    service = await startService({ flags: SMALL_FLAGS, durable: true });
  });
  afterEach(() => service?.stop());

  test("runs a durable Redis that only its user can reach", async () => {
    const settings = await ask(service.redisUrl, (redis) =>
      Promise.all(
        ["appendonly", "appendfsync", "port"].map(async (name) => (await redis.config("GET", name))[1]),
      ),
    );
    expect(settings).toEqual(["yes", "always", "0"]);
    expect((await stat(service.redisUrl)).mode & 0o777).toBe(0o600);
  });

  test.each([
    ["short", tokens(1)],
    ["long", tokens(1, { user: "x".repeat(20_000) })],
  ])("holds the finished jobs of %s requests in the bytes that --max-stored counts", async (_, body) => {
    const metadata = { note: "é\u0000" };
    const jobs = await Promise.all(Array.from({ length: 200 }, () => service.run(body, { metadata })));
    for (const job of jobs) expect(job).toMatchObject({ status: "completed", attempts: 1, metadata });
    const [real, counted] = await ask(service.redisUrl, async (redis) => [
      await bytesOfKeys(redis, await redis.keys("*")),
      await storedBytes(redis),
    ]);
    expect(real).toBeLessThan(counted);
    expect(real).toBeGreaterThan(0.7 * counted);
  });

  test("refuses a data folder or a port that another has", async () => {
    const serve = ["serve", "--model", await tinyModel()];
    const second = plateau([...serve, "--port", 0, "--data-dir", service.dataDir]);
    expect(await second.exited).toBe(1);
    expect(second.output()).toMatch(/^plateau: Another "plateau serve" is using .*--data-dir\.\n$/);

    const third = plateau([...serve, "--port", new URL(service.url).port, "--data-dir", await scratch()]);
    expect(await third.exited).toBe(1);
    expect(third.output()).toMatch(/plateau: Port \d+ on 127\.0\.0\.1 is in use/);
  });

  test("starts its Redis again when that is killed, with every job", async () => {
    const job = await service.run(tokens(3));
    const pid = await redisPid(service.redisUrl);
    process.kill(pid, "SIGKILL");
    await gone(pid);
    expect(await until(async () => (await readJob(service, job.id)).result)).toEqual(job.result);
    expect((await service.run(tokens(3))).status).toBe("completed");
  });

  test("leaves no process after kill -9, and finishes its jobs on the next start", async () => {
    const { engine_pid } = await workerWhere(service);
    const pid = await redisPid(service.redisUrl);
    const shell = parentOf(pid);
    await service.serve.restart(["--lock-duration", "2s"]);
    await gone(pid, shell, engine_pid);

    const accepted = await Promise.all(Array.from({ length: 12 }, () => service.submit(tokens(400))));
    await service.serve.restart(["--lock-duration", "2s"]);
    for (const { id } of accepted) expect((await service.finished(id)).status).toBe("completed");
  });

  test("takes its Redis and its engine along on SIGTERM", async () => {
    const { engine_pid } = await workerWhere(service, ({ pid }) => pid === service.serve.pid);
    const pid = await redisPid(service.redisUrl);
    expect(await service.serve.stop()).toBe(0);
    expect([pid, engine_pid].filter(isAlive)).toEqual([]);
  });
});

test.each([
  ["missing", () => {}, /model\.gguf/],
  [
    "truncated",
    async (path) => writeFile(path, (await readFile(await tinyModel())).subarray(0, 99_999)),
    /truncated|cut short|incomplete/,
  ],
  ["not GGUF", (path) => writeFile(path, "<html>Not found</html>"), /not a GGUF/],
])("a model that is %s is a one-line error, and leaves no Redis", async (_name, make, cause) => {
  const folder = await scratch();
  await make(join(folder, "model.gguf"));
  const flags = ["--port", 0, "--data-dir", folder, "--log-level", "error"];
  const serve = plateau(["serve", ...flags, "--model", join(folder, "model.gguf")]);
  expect(await serve.exited).toBe(1);
  expect(serve.output()).toMatch(/^plateau: .*\n$/);
  expect(serve.output()).toMatch(cause);
  await expect(stat(join(folder, "redis", "redis.sock"))).rejects.toThrow(/ENOENT/);
});

test("a deep data folder works, and Redis goes even when its shell is killed", async () => {
  const redis = await PrivateRedis.start(
    join(await scratch(), "a folder ".repeat(14)),
    pino({ level: "silent" }),
  );
  onTestFinished(() => rm(dirname(redis.url), { recursive: true }));
  await ask(redis.url, (client) => client.set("kept", "yes"));
  const first = await redisPid(redis.url);
  process.kill(parentOf(first), "SIGKILL");
  await gone(first);

  expect(await ask(redis.url, (client) => client.get("kept"))).toBe("yes");
  const second = await redisPid(redis.url);
  process.kill(second, "SIGSTOP");
  await redis.close();
  expect(isAlive(second)).toBe(false);
});

test("a data folder with jobs for the earlier default model says how to run them, at every start", async () => {
  const model = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
  const service = await startService({ flags: [...SMALL_FLAGS, "--model-name", model] });
  onTestFinished(() => service.stop());
  const queue = new Queue(queueName("jobs", model), {
    connection: { path: service.redisUrl },
    prefix: PREFIX,
  });
  await queue.pause();
  const jobs = [await service.submit(tokens(1)), await service.submit(tokens(2))];
  await queue.close();

  const notice = `no longer the default: 2 jobs. To run it, start again with --model hf:${model}:Q8_0.`;
  for (const name of ["newer", "newer"]) {
    await service.serve.restart(["--model-name", name]);
    expect(service.serve.output()).toContain(notice);
  }
  expect((await service.run(tokens(1))).result.model).toBe("newer");

  await service.serve.restart();
  expect(service.serve.output()).not.toContain("work waiting");
  await ask(service.redisUrl, (connection) => new Queue(queue.name, { connection, prefix: PREFIX }).resume());
  for (const { id } of jobs) expect((await service.finished(id)).status).toBe("completed");
});

describe("with no redis-server on PATH", () => {
  /** Its model is missing, so it ends once it has its Redis. */
  async function serveWith(programs) {
    const folder = await scratch();
    await mkdir(join(folder, "bin"));
    for (const [name, target] of Object.entries(programs)) await symlink(target, join(folder, "bin", name));
    const env = { PATH: join(folder, "bin"), XDG_CACHE_HOME: join(folder, "cache") };
    return plateau(["serve", "--port", 0, "--data-dir", folder, "--model", join(folder, "none.gguf")], {
      env,
    });
  }

  test("valkey-server will do", async () => {
    const serve = await serveWith({ "valkey-server": await provideRedisServer(console.error) });
    await serve.exited;
    expect(serve.output()).toMatch(/Listening on/);
  });

  test.each([
    ["dnf", 'Run "sudo dnf install redis"'],
    ["apt-get", 'Run "sudo apt-get install redis-server"'],
  ])("where %s brings none, the command to run is printed", async (manager, fix) => {
    const serve = await serveWith({ [manager]: "/bin/false" });
    expect(await serve.exited).toBe(1);
    expect(serve.output()).toContain(fix);
  });
});
