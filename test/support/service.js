// A real service for a test or a benchmark: the `plateau` command itself, on loopback, with a Redis of its own.
import { randomUUID } from "node:crypto";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { DEVICE } from "./device.js";
import { tinyModel } from "./models.js";
import { launch, restartable } from "./processes.js";
import { startRedis } from "./redis.js";

const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

export function plateau(args, options) {
  return launch(process.execPath, [MAIN, ...args.map(String)], options);
}

/** Calls on the service at `url`, with `key` as the bearer. */
export function callerFor(url, key) {
  async function call(method, path, body, headers) {
    const sent = typeof body === "string" || body instanceof Uint8Array ? body : JSON.stringify(body);
    const response = await fetch(url + path, {
      method,
      body: sent,
      headers: {
        ...(key && { authorization: `Bearer ${key}` }),
        ...(sent !== undefined && { "content-type": "application/json" }),
        ...headers,
      },
    });
    const json = response.headers.get("content-type")?.includes("json");
    return {
      status: response.status,
      headers: response.headers,
      body: await response[json ? "json" : "text"](),
    };
  }

  async function expectStatus(status, ...request) {
    let answer = await call(...request);
    // On a starved machine, Redis can miss the API's deadline.
    for (let retries = 0; retries < 5 && answer.body.error?.code === "redis_unavailable"; retries++) {
      await sleep(200);
      answer = await call(...request);
    }
    if (answer.status === status) return answer.body;
    throw new Error(`${request[0]} ${request[1]} answered ${answer.status}: ${JSON.stringify(answer.body)}`);
  }

  /** The URL follows from the body. `extra` holds the job's other fields. */
  function submit(body, extra) {
    const url = body.messages ? "/v1/chat/completions" : "/v1/completions";
    return expectStatus(
      202,
      "POST",
      "/v1/jobs",
      { url, body, ...extra },
      { "idempotency-key": randomUUID() },
    );
  }

  async function finished(id) {
    for (;;) {
      const job = await expectStatus(200, "GET", `/v1/jobs/${id}?wait=30`);
      if (job.finished_at !== null) return job;
    }
  }

  return {
    url,
    call,
    submit,
    finished,
    run: async (body, extra) => finished((await submit(body, extra)).id),
  };
}

/** A command that has printed `ready`. `restart(flags)` adds flags for that run, and keeps the port. */
function startRole(args, ready, env) {
  let url;
  return restartable(async (more = []) => {
    const port = url ? ["--port", new URL(url).port] : [];
    const child = plateau([...args, ...port, ...more], { env });
    await child.printed(ready);
    url = /Listening on (http:[^\s"]+)/.exec(child.output())?.[1];
    return { ...child, url };
  });
}

async function engineFlags(model) {
  return ["--model", model ?? (await tinyModel()), "--device", DEVICE, "--threads", 1];
}

/** Runs `start`, which pushes what it starts. If it fails, nothing is left behind. */
async function withParts(start) {
  const dataDir = await mkdtemp(join(tmpdir(), "plateau-data-"));
  const parts = [];
  const stop = async () => {
    for (const part of parts.toReversed()) await part.stop();
    await rm(dataDir, { recursive: true, force: true });
  };
  try {
    return { ...(await start(dataDir, parts)), dataDir, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** One `plateau serve` with its private Redis. A later flag overrides the same one here. */
export function startService({ model, flags = [], env, key } = {}) {
  return withParts(async (dataDir, parts) => {
    const own = ["--port", 0, "--data-dir", dataDir, "--drain-timeout", "2s"];
    const serve = await startRole(
      ["serve", ...own, ...(await engineFlags(model)), ...flags],
      /Ready at/,
      env,
    );
    parts.push(serve);
    return { ...callerFor(serve.url, key), serve, redisUrl: join(dataDir, "redis", "redis.sock") };
  });
}

/** Redis, `plateau api` and `plateau worker`, each a process that can be paused, killed and restarted. */
export function startFleet({
  model,
  workers: count = 1,
  apiFlags = [],
  workerFlags = [],
  env,
  key,
  redis: settings,
} = {}) {
  return withParts(async (dataDir, parts) => {
    const redis = await startRedis(settings);
    parts.push(redis);
    const shared = ["--redis", redis.url, "--drain-timeout", "2s"];
    const workerArgs = ["worker", ...shared, ...(await engineFlags(model)), ...workerFlags];
    const workers = [];
    const start = async (...role) => {
      const started = await startRole(...role);
      parts.push(started);
      return started;
    };
    const addWorker = async (flags = [], moreEnv) => {
      const worker = await start([...workerArgs, ...flags], /Ready: /, { ...env, ...moreEnv });
      workers.push(worker);
      return worker;
    };
    const api = await start(
      ["api", ...shared, "--port", 0, "--data-dir", dataDir, ...apiFlags],
      /Listening on/,
      env,
    );
    for (let index = 0; index < count; index++) await addWorker();
    return { ...callerFor(api.url, key), redis, redisUrl: redis.url, api, workers, addWorker };
  });
}
