// /metrics on a real fleet, and the figure to scale on as workers come and go.
import { execFileSync } from "node:child_process";
import { afterEach, beforeEach, expect, test } from "vitest";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

/** Its name needs escaping in a label and in a queue's name. */
const MODEL = 'org/"odd":name\\1';
const BODY = { prompt: "Hello", max_tokens: 5, ignore_eos: true };
let fleet;

// Each test counts from zero.
beforeEach(async () => {
  const workerFlags = ["--model-name", MODEL, "--slots", "2", "--lock-duration", "2s"];
  fleet = await startFleet({ key: "the-key", apiFlags: ["--api-key", "the-key"], workerFlags });
});
afterEach(() => fleet?.stop());

const scrape = async () => (await fleet.call("GET", "/metrics")).body;

async function metric(name, label = "") {
  const line = (await scrape())
    .split("\n")
    .find((each) => each.startsWith(`plateau_${name}{`) && each.includes(label));
  return Number(line?.split(" ").at(-1));
}

test("metrics and the status page need a key", async () => {
  for (const path of ["/metrics", "/", "/status/fleet"])
    expect((await fetch(fleet.url + path)).status).toBe(401);
});

test("the figures agree with the jobs and with /v1/workers, and Prometheus's own checker takes them", async () => {
  const job = await fleet.run(BODY);
  await until(async () => (await metric("engine_runs_total", 'outcome="completed"')) === 1);
  const { memory } = (await fleet.call("GET", "/v1/workers")).body.data[0];
  expect(await metric("tokens_total", 'type="input"')).toBe(job.result.usage.prompt_tokens);
  expect(await metric("tokens_total", 'type="output"')).toBe(5);
  expect(await metric("time_to_first_token_seconds_count")).toBe(1);
  expect(await metric("memory_ceiling_bytes")).toBe(memory.ceiling_bytes);
  expect(await metric("memory_resident_bytes")).toBeGreaterThan(await metric("memory_anonymous_bytes"));
  expect(await metric("memory_retained_bytes_total")).toBe(0);
  expect(await metric("workers", `model=${JSON.stringify(MODEL)}`)).toBe(1);
  execFileSync("promtool", ["check", "metrics"], { input: await scrape() });
});

test("the backlog counts a dead worker's jobs, and falls to zero only when a new worker has done them", async () => {
  const { engine_pid } = (await fleet.call("GET", "/v1/workers")).body.data[0];
  process.kill(engine_pid, "SIGSTOP");
  const jobs = [await fleet.submit(BODY)];
  await until(async () => (await metric("queue_depth", 'queue="jobs",state="active"')) === 1);
  fleet.workers[0].pause();
  process.kill(engine_pid, "SIGKILL");
  await fleet.workers[0].kill();
  expect(await metric("backlog")).toBe(1);

  jobs.push(await fleet.submit(BODY, { priority: 9 }));
  const waitingSince = Date.now();
  jobs.push(await fleet.submit(BODY, { priority: 1 }));
  const tokenized = fleet.call("POST", "/tokenize", { prompt: "Hi" });
  await until(async () => (await metric("backlog")) === 4);
  const waitedSeconds = (Date.now() - waitingSince) / 1000;
  expect(await metric("queue_oldest_seconds", 'queue="jobs"')).toBeGreaterThanOrEqual(waitedSeconds);

  await fleet.workers[0].restart();
  for (const { id } of jobs) expect((await fleet.finished(id)).status).toBe("completed");
  await tokenized;
  await until(async () => (await metric("backlog")) === 0);
});
