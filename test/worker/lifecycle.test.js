import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFailed, onTestFinished, test } from "vitest";
import { scratchFolder } from "../model/scratch.js";
import {
  cancelJob,
  ENDLESS,
  eventsOf,
  jobKeys,
  jobWith,
  longFlags,
  longModel,
  post,
  readJob,
  startEndless,
  tokens,
  workerWhere,
} from "../support/jobs.js";
import { isAlive, until } from "../support/processes.js";
import { startReceiver, WEBHOOK_FLAGS } from "../support/receiver.js";
import { startFleet } from "../support/service.js";

let fleet;
let receiver;

// These tests kill and restart its parts, so each has a fleet of its own.
async function start({ api = [], worker = [] }) {
  receiver = await startReceiver();
  onTestFinished(receiver.close);
  const flags = { apiFlags: [...WEBHOOK_FLAGS, ...api], workerFlags: [...longFlags(1), ...worker] };
  fleet = await startFleet({ model: await longModel(), ...flags });
  onTestFinished(fleet.stop);
  return fleet.workers[0];
}

const entryOf = (worker, test = () => true) =>
  workerWhere(fleet, (each) => each.pid === worker.pid && test(each));

/** Pauses the worker's engine, so that the jobs it takes cannot end until the returned function is called. */
async function holdEngine(worker) {
  const { engine_pid } = await entryOf(worker, (each) => each.engine_pid);
  process.kill(engine_pid, "SIGSTOP");
  const release = () => isAlive(engine_pid) && process.kill(engine_pid, "SIGCONT");
  onTestFailed(release);
  return release;
}

async function backlog() {
  return Number(/^plateau_backlog\{.*\} (\d+)/m.exec((await fleet.call("GET", "/metrics")).body)[1]);
}

describe("on SIGTERM", () => {
  test("a worker lets a running job finish, and hands back at once one that has not started", async () => {
    const readyFile = join(scratchFolder(), "ready");
    const worker = await start({ worker: ["--drain-timeout", "10m", "--ready-file", readyFile] });
    expect(existsSync(readyFile)).toBe(true);
    const running = await startEndless(fleet);
    const waiting = await fleet.submit(tokens(2));
    await jobWith(fleet, waiting.id, { attempts: 1 });

    const exited = worker.kill("SIGTERM");
    await jobWith(fleet, waiting.id, { status: "queued", attempts: 0 });
    await entryOf(worker, ({ state, jobs_running }) => state === "draining" && jobs_running === 1);
    // The draining worker ends the job itself, as the receipt shows.
    expect((await cancelJob(fleet, running.id)).memory.kv_tokens_peak).toBeGreaterThan(0);
    expect(await exited).toBe(0);
    expect((await fleet.call("GET", "/v1/workers")).body.data.map(({ pid }) => pid)).not.toContain(
      worker.pid,
    );
    expect(existsSync(readyFile)).toBe(false);

    await worker.restart();
    expect(await fleet.finished(waiting.id)).toMatchObject({ status: "completed", attempts: 1 });
  });

  test("a job that outlasts the deadline goes to the next worker without waiting for its lock", async () => {
    const worker = await start({ worker: ["--drain-timeout", "200ms", "--lock-duration", "1h"] });
    const { id } = await startEndless(fleet);
    expect(await worker.kill("SIGTERM")).toBe(0);
    expect((await readJob(fleet, id)).status).toBe("queued");
    await worker.restart();
    await jobWith(fleet, id, { status: "in_progress", attempts: 2 });
    await cancelJob(fleet, id);
  });

  test("the API refuses new work, and answers the direct calls that it has", async () => {
    await start({ api: ["--drain-timeout", "10m"] });
    const release = await holdEngine(fleet.workers[0]);
    const call = fleet.call("POST", "/v1/completions", tokens(5));
    await until(async () => (await backlog()) === 1);
    const exited = fleet.api.kill("SIGTERM");
    await until(async () => (await fleet.call("GET", "/readyz")).status === 503);
    expect((await fleet.call("POST", "/v1/completions", tokens(5))).body.error.code).toBe("shutting_down");
    release();
    expect((await call).body.usage.completion_tokens).toBe(5);
    expect(await exited).toBe(0);
  });

  test("a stream that outlasts the API's deadline is told so, and is cancelled", async () => {
    await start({ api: ["--drain-timeout", "200ms"] });
    const response = await post(fleet, "/v1/completions", { ...ENDLESS, stream: true });
    const exited = fleet.api.kill("SIGTERM");
    expect(JSON.parse((await eventsOf(response)).at(-1).data).error.code).toBe("shutting_down");
    expect(await exited).toBe(0);
    const id = response.headers.get("x-request-id");
    await until(
      async () => !(await jobKeys(fleet.redis.client)).join().includes(id),
      "the call's end",
      30_000,
    );
  });
});

test("with no worker up, jobs wait and are counted, and the API expires them", async () => {
  const worker = await start({ worker: ["--lock-duration", "2s"] });
  const orphan = await startEndless(fleet, {}, { priority: 10 });
  await worker.kill();
  const waiting = await fleet.submit(tokens(2));
  expect(await backlog()).toBe(2);

  const late = await fleet.run(tokens(2), { timeout_seconds: 0.3, webhook_url: receiver.url });
  expect(late).toMatchObject({ status: "expired", attempts: 0 });
  expect(JSON.parse((await receiver.heard(late.id))[0].body).type).toBe("job.expired");
  expect((await fleet.call("GET", "/readyz")).status).toBe(200);
  expect((await fleet.call("GET", "/tokenizer_info")).status).toBe(200);

  await worker.restart();
  await jobWith(fleet, orphan.id, { attempts: 2 });
  await cancelJob(fleet, orphan.id);
  expect((await fleet.finished(waiting.id)).status).toBe("completed");
  await until(async () => (await backlog()) === 0);
});

describe("a dead worker's job moves on after its own lock", () => {
  async function killWorkerUnderJob(beforeKill) {
    const worker = await start({ worker: ["--lock-duration", "2s"] });
    const { id } = await startEndless(fleet);
    await beforeKill();
    await worker.kill();
    return id;
  }

  test("when the only other worker has a lock of an hour", async () => {
    const id = await killWorkerUnderJob(() => fleet.addWorker(["--lock-duration", "1h"]));
    expect(await jobWith(fleet, id, { attempts: 2 })).toMatchObject({ status: "in_progress" });
  });

  test("when another BullMQ worker has put off the next check for stalled jobs by half an hour", async () => {
    const id = await killWorkerUnderJob(() =>
      fleet.redis.client.set("{plateau}:jobs.long:stalled-check", Date.now(), "PX", 1_800_000),
    );
    await fleet.workers[0].restart(["--lock-duration", "30s"]);
    expect(await jobWith(fleet, id, { attempts: 2 })).toMatchObject({ status: "in_progress" });
  });
});

test("a worker paused past its lock, then resumed, overwrites no result and causes no second event", async () => {
  const paused = await start({ worker: ["--lock-duration", "2s"] });
  const release = await holdEngine(paused);
  // With no seed, each attempt has a text and an id of its own.
  const { id } = await fleet.submit(tokens(40, { temperature: 1, stream: true }), {
    webhook_url: receiver.url,
  });
  await jobWith(fleet, id, { attempts: 1 });
  paused.pause();
  release();

  const other = await fleet.addWorker(["--lock-duration", "2s"]);
  await receiver.heard(id);
  const job = await until(() => readJob(fleet, id).then((each) => each.webhook.attempts.length > 0 && each));
  expect(job.status).toBe("completed");
  expect(job.attempts).toBeGreaterThan(1);
  const events = () => fetch(`${fleet.url}/v1/jobs/${id}/events`).then(eventsOf);
  const before = await events();
  await other.stop();

  paused.resume();
  // It has one slot, so the old attempt is over when this one is, and webhooks leave in order.
  await receiver.heard((await fleet.run(tokens(2), { webhook_url: receiver.url })).id);
  expect(await readJob(fleet, id)).toEqual(job);
  expect(await events()).toEqual(before);
  expect(receiver.callsFor(id)).toHaveLength(1);
});

test("an idle unload ends the engine process, /v1/workers shows it, and the next job reloads", async () => {
  const worker = await start({ worker: ["--idle-unload", "300ms"] });
  for (let round = 0; round < 2; round++) {
    const { id } = await startEndless(fleet);
    const loaded = await entryOf(worker, ({ jobs_running }) => jobs_running === 1);
    expect(loaded.state).toBe("ready");
    expect(loaded.memory.rss_anon_bytes).toBeGreaterThan(0);
    await cancelJob(fleet, id);

    const unloaded = await entryOf(worker, ({ state }) => state === "unloaded");
    expect(unloaded).toMatchObject({ engine_pid: null, memory: { rss_anon_bytes: 0, kv_tokens_used: 0 } });
    expect(unloaded.restarts).toEqual({ crash: 0, hang: 0, ceiling: 0 });
    expect(isAlive(loaded.engine_pid)).toBe(false);
  }
  expect(await fleet.run(tokens(2))).toMatchObject({ status: "completed", attempts: 1 });
});
