// People have reported of other engines that this kind of checkpoint runs out of memory as it starts on two GPUs.
import { expect, test, vi } from "vitest";
import { softwareGpus } from "../../engine/sessions.js";
import { importQuantized } from "../../model/import-quantized.js";
import { openSupervisor, requestOf } from "../../support/engines.js";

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
