// `plateau plan`, and budgets, on devices.
import { expect, onTestFinished, test } from "vitest";
import { hungryModel, plan, planJson } from "../../engine/plan-command.js";
import { MIB, openSession, randomTokens, runJob, softwareGpus } from "../../engine/sessions.js";
import { TINY } from "../../support/engines.js";
import { tinyModel } from "../../support/models.js";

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
