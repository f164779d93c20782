// `plateau plan`, and budgets on the host and on devices.
import { describe, expect, onTestFinished, test } from "vitest";
import { budgetBytes, hostFreeBytes, WORKER_BYTES } from "../../dist/plan/budget.js";
import { TINY } from "../support/engines.js";
import { generatedModel, tinyModel } from "../support/models.js";
import { plateau } from "../support/service.js";
import { MIB, openSession, randomTokens, runJob, softwareGpus } from "./sessions.js";

/** Few weights, and 32 KiB of KV for each token. */
const hungryModel = (changes) =>
  generatedModel({ name: "hungry", layers: 16, heads: 8, headSize: 64, context: 1024, ...changes });

async function plan(flags, env) {
  const model = flags.includes("--model") ? [] : ["--model", await hungryModel()];
  const command = plateau(["plan", "--threads", 1, ...model, ...flags], { env });
  return { code: await command.exited, output: command.output() };
}

async function planJson(flags, env) {
  const { code, output } = await plan(["--json", ...flags], env);
  expect(code, output).toBe(0);
  return JSON.parse(output.slice(output.indexOf("{")));
}

const CPU = ["--device", "cpu"];

describe("on the host", () => {
  test("the KV pool gets what a budget leaves", async () => {
    const planned = await planJson([...CPU, "--max-memory", "300MiB"]);
    expect(planned.ceiling_bytes).toBeLessThanOrEqual(300 * MIB);
    // The pool grows in blocks of 256 tokens, which are 8 MiB here.
    expect(planned.ceiling_bytes).toBeGreaterThan(290 * MIB);
    expect(planned.kv_bytes).toBe(planned.kv_tokens * 32 * 1024);
    expect(planned.container_bytes).toBe(planned.ceiling_bytes + WORKER_BYTES);
  });

  test("serve_bytes is the sum of every process's plan, and follows --max-stored", async () => {
    const [small, large] = [await planJson([...CPU, "--max-stored", "64MiB"]), await planJson(CPU)];
    const { ceiling_bytes, worker, api, redis } = small;
    expect(small.serve_bytes).toBe(ceiling_bytes + worker.total_bytes + api.total_bytes + redis.total_bytes);
    expect(worker.total_bytes).toBe(WORKER_BYTES);
    expect([redis.stored_bytes, large.redis.stored_bytes]).toEqual([64 * MIB, 1024 * MIB]);
  });

  test("the table says how many jobs fit", async () => {
    const { output } = await plan([...CPU, "--kv-tokens", 4096]);
    expect(output).toMatch(/KV pool +128\.0 MiB/);
    expect(output).toMatch(/4 of 1,024 tokens\n +8 of 512 tokens\n +16 of 256 tokens/);
  });

  test("a budget that cannot work is refused with the shortfall, and each fix that it names works", async () => {
    const flags = [...CPU, "--max-memory", "200MiB", "--kv-tokens", 8192];
    const { code, output } = await plan(flags);
    expect(code).toBe(1);
    expect(output).toMatch(
      /^plateau: The engine needs .* which is [\d.]+ MiB over its budget of 200.0 MiB.*\n$/,
    );
    const fixes = /Use (.*)\.\n/.exec(output)[1].split(", or ");
    expect(fixes).toHaveLength(2);
    for (const fix of fixes) await planJson([...flags, ...fix.split(" ")]);
  });

  test("the default budget stays inside a container's limit, with room for the worker", () => {
    const free = hostFreeBytes({ freeBytes: 64 * 1024 * MIB, limitBytes: 1024 * MIB });
    expect(budgetBytes(undefined, free, "--max-memory") + WORKER_BYTES).toBeLessThan(1024 * MIB);
    expect(budgetBytes("1.0", free, "--max-memory") + WORKER_BYTES).toBe(1024 * MIB);
  });

  test.each([
    [["--max-memory", "lots"], /"lots" is not a size/],
    [["--max-memory", "6"], /--max-memory is 6/],
    [["--context", 2048], /trained for 1024/],
    [["--context", 512, "--kv-tokens", 256], /cannot hold/],
    [["--tensor-split", "1,1"], /2 shares, but 0 GPUs/],
  ])("%j is refused", async (flags, message) => {
    expect(await plan([...CPU, ...flags])).toEqual({ code: 1, output: expect.stringMatching(message) });
  });
});

describe("on devices", () => {
  const hidden = { CUDA_VISIBLE_DEVICES: "", VK_ICD_FILENAMES: "/dev/null" };

  test("a named device that cannot be used is an error, and with no GPU `auto` says so in one line", async () => {
    const named = await plan(["--device", "cuda"], hidden);
    expect(named).toEqual({ code: 1, output: expect.stringMatching(/--device cuda cannot be used: it/) });
    const { code, output } = await plan([], hidden);
    expect(code).toBe(0);
    expect(output.match(/^.*(GPU|cuda|vulkan).*$/gm)).toEqual([
      "No GPU was found, so the model runs on the CPU.",
    ]);
  });

  test("--tensor-split divides the layers, and the fuller device bounds the pool", async () => {
    const flags = ["--device", "vulkan", "--tensor-split", "2,1", "--max-device-memory", "128MiB"];
    const [first, second] = (await planJson(flags, softwareGpus(2))).devices;
    expect(first.kv_bytes).toBe(3 * second.kv_bytes); // Twelve layers and four: the output counts as one more.
    expect(first.ceiling_bytes).toBeLessThanOrEqual(128 * MIB);
    expect(first.ceiling_bytes).toBeGreaterThan(120 * MIB);
    expect(second.ceiling_bytes).toBeLessThan(first.ceiling_bytes);
  });

  test("the pool is no larger than a device can address", async () => {
    const flags = ["--device", "vulkan", "--model", await tinyModel(), "--slots", 252, "--step-tokens", 256];
    const { kv_tokens } = await planJson(flags, softwareGpus(1));
    expect(kv_tokens).toBeLessThan(252 * 8192);
    const { output } = await plan([...flags, "--kv-tokens", kv_tokens + 1], softwareGpus(1));
    expect(output).toContain(`more than the device can address: ${kv_tokens}`);
  });

  // The software device always says that 2 GiB are free. It takes many seconds to compile the shaders for each new
  // head size and step size, and milliseconds for each token in each layer. So the large pool has the tiny model's
  // head size and few slots (a load runs a token for each). Its job reserves a whole slot, and ends after one step.
  const endsAtOnce = { ignoreEos: false, logitBias: [[TINY.imEnd, 100]] };
  test.each([
    {
      name: "a size",
      options: { maxDeviceMemory: "24MiB", slots: 252, context: 256, stepTokens: 64 },
      model: tinyModel,
      budget: 24 * MIB,
      promptTokens: 254,
    },
    {
      name: "1.0",
      options: { maxDeviceMemory: "1.0", slots: 9, context: 8192, stepTokens: 64 },
      model: () => hungryModel({ heads: 16, headSize: 32, context: 8192 }),
      budget: 2048 * MIB,
      promptTokens: 64,
      sampling: endsAtOnce,
    },
  ])("a pool beyond a budget given as $name shrinks to fit", async ({ options, model, budget, ...job }) => {
    const session = await openSession({ ...options, modelPath: await model(), gpus: 1 });
    onTestFinished(() => session.close());
    const { kv_tokens, context, devices } = await session.load();
    expect(context).toBe(options.context);
    expect(kv_tokens).toBeLessThan(options.slots * context);
    expect(devices[0].ceiling_bytes).toBeLessThanOrEqual(budget);
    const [{ bufferBytes }] = (await session.stats()).devices;
    expect(bufferBytes).toBeLessThanOrEqual(devices[0].ceiling_bytes);
    expect(bufferBytes).toBeGreaterThan(0.85 * budget);

    const { promptTokens, sampling } = job;
    const end = await runJob(session, randomTokens(1, promptTokens), {
      maxTokens: context - promptTokens,
      sampling,
    });
    expect(end).toMatchObject({ ending: "completed", kvTokensReserved: context });
    expect((await session.stats()).devices[0].bufferBytes).toBe(bufferBytes);
  });
});
