// Workers that serve one name with other sizes, adapters or weights, and a worker whose model file goes away.
import { existsSync } from "node:fs";
import { copyFile, mkdtemp, rename, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import { eventsOf, post, readJob, SMALL_FLAGS, tokens, workerWhere } from "../support/jobs.js";
import { generatedModel, tinyAdapter, tinyModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const otherWeights = () => generatedModel({ name: "tiny", seed: 77 });
const times = (count, make) => Promise.all(Array.from({ length: count }, make));
const statusesOf = (jobs) => jobs.map((job) => job.error?.code ?? job.status);

describe("a wide worker with a short context, and a narrow one with a long context and an adapter", () => {
  const LONG = tokens(2, { prompt: "a".repeat(300) });
  const WIDE = tokens(2, { n: 4, temperature: 1 });
  const TUNED = tokens(2, { model: "tuned" });
  let fleet, narrow;
  beforeAll(async () => {
    fleet = await startFleet({ workers: 0, workerFlags: ["--queue", "own", "--kv-tokens", 2048] });
    narrow = await fleet.addWorker([
      "--context",
      512,
      "--slots",
      2,
      "--lora",
      `tuned=${await tinyAdapter()}`,
    ]);
    // It registers last, so the model's record has neither the long context nor the adapter.
    await fleet.addWorker(["--context", 256, "--slots", 4]);
  });
  afterAll(() => fleet?.stop());

  test.each([
    ["a long prompt", LONG],
    ["many choices", WIDE],
    ["the adapter", TUNED],
  ])("each job with %s goes to the worker that can run it", async (_name, body) => {
    const jobs = await times(20, () => fleet.run(body));
    expect(statusesOf(jobs)).toEqual(Array(20).fill("completed"));
    expect(jobs.map((job) => job.attempts)).toEqual(Array(20).fill(1));
  });

  test("so does each batch row, and each job of an application's queue", async () => {
    const bodies = Array.from({ length: 30 }, (_, index) => [LONG, WIDE, tokens(2)][index % 3]);
    const rows = await fleet.finishedBatch((await fleet.submitBatch(bodies)).id);
    expect(rows.map((row) => row.status_code)).toEqual(Array(30).fill(200));

    const queue = bullmqAt(fleet.redisUrl).queue("own");
    await queue.addBulk(
      [...bodies, TUNED, tokens(2, { model: "none" })].map((data) => ({ name: "n", data })),
    );
    await until(async () => (await queue.getJobCountByTypes("completed", "failed")) === 32);
    expect((await queue.getFailed()).map((job) => job.data.model)).toEqual(["none"]);
  });

  test("a job that neither can run fails", async () => {
    const [tooLong, longAndWide] = await Promise.all([
      fleet.run(tokens(600)),
      fleet.run({ ...WIDE, prompt: LONG.prompt }),
    ]);
    expect(tooLong.error.message).toContain("512");
    expect(longAndWide.error.code).toMatch(/^(context_length|slots)_exceeded$/);
  });

  test("workers and models say what they are", async () => {
    const workers = await Promise.all(
      fleet.workers.map(({ pid }) => workerWhere(fleet, (each) => each.pid === pid)),
    );
    expect(workers.map((worker) => [worker.max_model_len, worker.adapters.length])).toEqual([
      [512, 1],
      [256, 0],
    ]);
    const [
      {
        system_fingerprint: base,
        adapters: [adapter],
      },
    ] = workers;
    expect(adapter.system_fingerprint).not.toBe(base);
    expect((await fleet.run(TUNED)).result.system_fingerprint).toBe(adapter.system_fingerprint);
    expect((await fleet.call("GET", "/v1/models")).body.data).toMatchObject([
      { id: "tiny", max_model_len: 512, system_fingerprints: [base] },
      { id: "tuned", system_fingerprints: [adapter.system_fingerprint] },
    ]);
    expect(narrow.output()).not.toContain("different weights");
  });

  test("jobs wait while their worker restarts, and hold up no other", async () => {
    await narrow.kill();
    const waiting = await Promise.all([LONG, TUNED].map((body) => fleet.submit(body, { priority: 1 })));
    expect((await fleet.run(tokens(2))).status).toBe("completed");
    await narrow.restart();
    const jobs = await Promise.all(waiting.map(({ id }) => fleet.finished(id)));
    expect(statusesOf(jobs)).toEqual(["completed", "completed"]);
  });
});

test("mixed weights are shown and warned of, and each reply says which answered", async () => {
  const fleet = await startFleet({ workerFlags: SMALL_FLAGS });
  onTestFinished(() => fleet.stop());
  const [first] = fleet.workers;
  const before = (await fleet.run(tokens(8))).result;
  expect(before.system_fingerprint).toMatch(/^fp_[0-9a-f]{12}$/);
  await fleet.addWorker(["--model", await otherWeights()]);
  for (const worker of fleet.workers)
    await worker.printed(/Workers serve different weights as tiny \(fp_/, 60_000);
  const fingerprints = (await fleet.call("GET", "/v1/workers")).body.data.map(
    (each) => each.system_fingerprint,
  );
  expect((await fleet.call("GET", "/v1/models/tiny")).body.system_fingerprints).toEqual(
    fingerprints.toSorted(),
  );
  expect((await fleet.call("GET", "/metrics")).body).toMatch(
    /^plateau_model_fingerprints\{model="tiny"\} 2$/m,
  );

  await first.stop();
  const after = (await fleet.run(tokens(8))).result;
  expect([before, after].map((reply) => reply.system_fingerprint)).toEqual(fingerprints);
  expect(after.choices).not.toEqual(before.choices);
  const [chunk] = await eventsOf(await post(fleet, "/v1/completions", tokens(2, { stream: true })), 1);
  expect(JSON.parse(chunk.data).system_fingerprint).toBe(fingerprints[1]);
});

test("a worker whose file is deleted or replaced takes nothing and says so, until the file is back", async () => {
  const folder = await mkdtemp(join(tmpdir(), "plateau-model-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const [model, readyFile] = [join(folder, "tiny.gguf"), join(folder, "ready")];
  const install = async (source) => {
    await copyFile(source, `${model}.new`);
    await rename(`${model}.new`, model);
  };
  await install(await tinyModel());
  const flags = ["--idle-unload", "100ms", "--ready-file", readyFile, "--queue", "own"];
  const fleet = await startFleet({ model, workerFlags: [...SMALL_FLAGS, ...flags] });
  onTestFinished(() => fleet.stop());
  const before = await fleet.run(tokens(8));
  await workerWhere(fleet, ({ state }) => state === "unloaded");

  await rm(model);
  const { id } = await fleet.submit(tokens(8));
  const own = await bullmqAt(fleet.redisUrl).queue("own").add("n", tokens(2));
  const batch = await fleet.submitBatch([tokens(2)]);
  const call = fleet.call("POST", "/tokenize", { prompt: "a" });
  await workerWhere(fleet, ({ state, error }) => state === "unavailable" && error.includes("ENOENT"));
  await until(() => !existsSync(readyFile));
  await install(await otherWeights());
  await workerWhere(fleet, ({ error }) => error?.includes("other weights"));
  expect((await fleet.call("GET", "/metrics")).body).toMatch(/^plateau_engine_unavailable\{.*\} 1$/m);
  expect((await readJob(fleet, id)).status).toBe("queued");

  await install(await tinyModel());
  expect(await fleet.finished(id)).toMatchObject({ attempts: 1, result: { choices: before.result.choices } });
  expect((await fleet.finishedBatch(batch.id))[0].status_code).toBe(200);
  expect((await call).body.tokens).toEqual([97]);
  await until(() => own.isCompleted());
  await until(() => existsSync(readyFile));
});
