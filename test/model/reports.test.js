// Three memory faults that people have reported of other engines, at small scale, each from its own kind of checkpoint.
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { prepareModel } from "../../dist/model/prepare.js";
import { softwareGpus } from "../engine/sessions.js";
import { openAndClose } from "../runner/reopening.js";
import { MIB, openSupervisor, requestOf } from "../support/engines.js";
import { CHECKPOINTS, checkpointFiles, writeFolder } from "../support/models-checkpoints.js";
import { quantizeFolder } from "../support/models-quantized.js";
import { isAlive, launch, until } from "../support/processes.js";
import { scratchFolder } from "./scratch.js";

/** The GGUF file of a generated checkpoint, with these changes to its config, in this scheme. */
async function importQuantized(name, scheme, { tokenizer, ...config } = {}) {
  const files = await checkpointFiles(name, {
    tokenizer,
    config: { ...CHECKPOINTS[name].config, ...config },
  });
  const folder = scratchFolder();
  await quantizeFolder(await writeFolder(scratchFolder(), files), folder, scheme);
  return (await prepareModel(folder, { cacheDir: scratchFolder() })).path;
}

test("InternLM3 in lmdeploy's FP8 gives all its memory back when it is unloaded", async ({ annotate }) => {
  const size = { hidden_size: 512, intermediate_size: 1024, max_position_embeddings: 2048 };
  const model = await importQuantized("internlm3", "smooth_quant, FP8", { ...size, tokenizer: "internlm3" });
  const { growth, leastReturned } = await openAndClose(model, 12);
  await annotate(
    `each close gave back ${(leastReturned / MIB).toFixed(0)} MiB; 12 of them left ${(growth / MIB).toFixed(1)}`,
  );
  // Its weights alone take 38 MiB.
  expect(leastReturned).toBeGreaterThan(38 * MIB);
  expect(growth).toBeLessThanOrEqual(12 * MIB);

  const { runner } = await openSupervisor({ model, idleUnloadMs: 300 });
  const { enginePid } = runner.status();
  await until(() => runner.status().state === "unloaded");
  expect(isAlive(enginePid)).toBe(false);
});

test("Qwen2 in AWQ stays flat under schemas and tools", { timeout: 900_000 }, async ({ annotate }) => {
  const model = await importQuantized("qwen2", "AWQ", { max_position_embeddings: 4096, tokenizer: "qwen2" });
  const flags = ["--only", "plateau", "--mix", "schemas", "--jobs", "1200", "--out", scratchFolder()];
  const soak = launch(process.execPath, [
    join(import.meta.dirname, "../../bench/soak/main.js"),
    ...flags,
    "--model",
    model,
  ]);
  onTestFinished(() => soak.stop());
  expect(await soak.exited, soak.output()).toBe(0);
  await annotate(/^\W*engine .*$/m.exec(soak.output())[0]);
});

test("Mixtral in AWQ starts and serves on two GPUs, with all of their memory as its budget", {
  timeout: 900_000,
}, async () => {
  const model = await importQuantized("mixtral", "AWQ", { num_attention_heads: 2, num_hidden_layers: 3 });
  vi.stubEnv("GGML_VK_VISIBLE_DEVICES", softwareGpus(2).GGML_VK_VISIBLE_DEVICES);
  const options = {
    device: "vulkan",
    maxDeviceMemory: "1.0",
    context: 64,
    kvTokens: undefined,
    stepTokens: 8,
  };
  const { runner, errors } = await openSupervisor({ model, ...options, hangTimeoutMs: 600_000 });
  const job = (first) => runner.run(requestOf({ prompt: [first, 5, 6, 7], max_tokens: 8, ignore_eos: true }));
  for (const outcome of await Promise.all([1, 2, 3, 4, 5, 6].map(job)))
    expect(outcome).toMatchObject({ status: "completed", memory: { retained_bytes: 0 } });

  const { plan, stats, restarts } = runner.status();
  expect(plan.devices).toHaveLength(2);
  for (const [index, { weights_bytes, kv_bytes, ceiling_bytes }] of plan.devices.entries()) {
    expect(Math.min(weights_bytes, kv_bytes)).toBeGreaterThan(0);
    expect(stats.devices[index].usedBytes).toBeLessThanOrEqual(ceiling_bytes);
  }
  expect([errors, restarts]).toEqual([[], { crash: 0, hang: 0, ceiling: 0 }]);
});
