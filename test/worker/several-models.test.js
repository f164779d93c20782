// Several models in one `serve`: side by side where they fit, and by turns where they do not.
import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { readProcessMemory } from "../../dist/system/process-memory.js";
import { exampleOf } from "../manual/pages.js";
import { scratchFolder } from "../model/scratch.js";
import { bullmqAt } from "../support/bullmq.js";
import { DEVICE } from "../support/device.js";
import { realEmbedder, realReranker } from "../support/encoders.js";
import { user } from "../support/engines.js";
import { SMALL_FLAGS, tokens } from "../support/jobs.js";
import { generatedModel, realModel, tinyModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { plateau, startService } from "../support/service.js";

const workersOf = async (service) => (await service.call("GET", "/v1/workers")).body.data;

describe("a chat model, an embedder and a reranker", () => {
  let service;
  beforeAll(async () => {
    const others = [
      "--model",
      `vectors=${await realEmbedder("Q8_0")}`,
      "--model",
      `ranks=${await realReranker("Q8_0")}`,
    ];
    const flags = [...others, "--context", 1024, "--queue", "mine", "--alias", "text-embedding-3-small"];
    service = await startService({ model: `smol=${await realModel()}`, flags });
  });
  afterAll(() => service?.stop());

  test("answer the retrieval example of the docs, and all stay loaded", async () => {
    const script = join(scratchFolder(), "retrieve.mjs");
    const example = exampleOf("docs/embeddings.md", "js", "rerank");
    await writeFile(script, example.replaceAll("http://localhost:8080", service.url));
    expect((await promisify(execFile)(process.execPath, [script])).stdout).toMatch(/(ninety|90) minutes/);
    expect(
      (await workersOf(service)).map(({ model, state, loads, max_model_len }) => [
        model,
        state,
        loads,
        max_model_len,
      ]),
    ).toEqual([
      ["smol", "ready", 1, 1024],
      ["vectors", "ready", 1, 256],
      ["ranks", "ready", 1, 512],
    ]);
  });

  test("a job, an application's queue and a batch each find the model of their kind", async () => {
    const input = { input: "tide", model: "text-embedding-3-small" };
    const direct = (await service.call("POST", "/v1/embeddings", input)).body;
    const job = (await service.call("POST", "/v1/jobs", { url: "/v1/embeddings", body: input })).body;
    expect(await service.finished(job.id)).toMatchObject({
      model: "vectors",
      result: { data: direct.data },
      memory: { retained_bytes: 0 },
    });

    const bullmq = bullmqAt(service.redisUrl);
    const [queue, events] = [bullmq.queue("mine"), bullmq.events("mine")];
    const bodies = [
      { input: "tide" },
      { query: "tide", documents: ["sea"] },
      { messages: user("Hi"), max_tokens: 1 },
    ];
    const replies = await Promise.all(
      bodies.map(async (body) => (await queue.add("any", body)).waitUntilFinished(events)),
    );
    expect(replies.map(({ model }) => model)).toEqual(["vectors", "ranks", "smol"]);

    const [row] = await service.finishedBatch((await service.submitBatch([input], "/v1/embeddings")).id);
    expect(row.body.data).toEqual(direct.data);
  });

  test("a model of the wrong kind is refused at once, and /v1/models tells the kinds", async () => {
    const { status, body } = await service.call("POST", "/v1/jobs", {
      url: "/v1/embeddings",
      body: { model: "smol", input: "a" },
    });
    expect([status, body.error.code]).toEqual([400, "wrong_model_kind"]);
    const { data } = (await service.call("GET", "/v1/models")).body;
    expect(Object.fromEntries(data.map(({ id, task }) => [id, task]))).toMatchObject({
      smol: "generate",
      vectors: "embed",
      ranks: "rerank",
    });
  });
});

test("with room for one of two models, 200 alternating jobs end under the ceiling, with at most 20 swaps", async () => {
  const [first, second] = [`a=${await tinyModel()}`, `b=${await generatedModel({ name: "tiny", seed: 77 })}`];
  const planOf = async (...flags) => {
    const command = plateau([
      "plan",
      "--json",
      "--device",
      DEVICE,
      "--threads",
      1,
      "--model",
      first,
      "--model",
      second,
      ...SMALL_FLAGS,
      ...flags,
    ]);
    expect(await command.exited).toBe(0);
    return JSON.parse(/^{[\s\S]*^}/m.exec(command.output())[0]);
  };
  const roomy = await planOf();
  expect(roomy.models).toMatchObject([
    { name: "a", resident: true },
    { name: "b", resident: true },
  ]);
  const budget = Math.floor(0.75 * roomy.ceiling_bytes);
  expect(await planOf("--max-memory", budget)).toMatchObject({
    ceiling_bytes: budget,
    models: [{ resident: false }, { resident: false }],
  });

  const service = await startService({
    model: first,
    flags: ["--model", second, ...SMALL_FLAGS, "--max-memory", budget],
  });
  onTestFinished(service.stop);
  const seen = { engines: 0, bytes: 0 };
  const watch = setInterval(async () => {
    const pids = (await readFile(`/proc/${service.serve.pid}/task/${service.serve.pid}/children`, "utf8"))
      .trim()
      .split(" ");
    const commands = await Promise.all(
      pids.map((pid) => readFile(`/proc/${pid}/cmdline`, "utf8").catch(() => "")),
    );
    const engines = pids.filter((_, at) => commands[at].includes("relay.js"));
    seen.engines = Math.max(seen.engines, engines.length);
    seen.bytes = Math.max(
      seen.bytes,
      engines.reduce((sum, pid) => sum + (readProcessMemory(pid)?.rssBytes ?? 0), 0),
    );
  }, 20);
  onTestFinished(() => clearInterval(watch));

  const ids = [];
  for (let index = 0; index < 200; index++)
    ids.push((await service.submit(tokens(16, { model: "ab"[index % 2] }))).id);
  const answers = new Set();
  for (const id of ids) {
    const { status, attempts, model, result } = await service.finished(id);
    expect([status, attempts]).toEqual(["completed", 1]);
    answers.add(model + result.system_fingerprint);
  }
  clearInterval(watch);
  expect(answers.size).toBe(2);
  expect(seen.engines).toBe(1);
  expect(seen.bytes).toBeLessThan(budget);

  const swaps = service.serve.output().split("to make room for another model").length - 1;
  expect(swaps).toBeLessThanOrEqual(20);
  await until(
    async () => (await workersOf(service)).reduce((sum, { loads }) => sum + loads, 0) === swaps + 1,
  );
});
