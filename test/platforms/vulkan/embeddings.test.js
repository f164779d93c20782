// An embedder on a software Vulkan device.
import { expect, test } from "vitest";
import { expectAgreement, openWith } from "../../embedding/compare.js";
import { softwareGpus } from "../../engine/sessions.js";
import expected from "../../expected/embeddings.json";
import { realEmbedder } from "../../support/encoders.js";

test("all-MiniLM-L6-v2 agrees with sentence-transformers to 0.999", async () => {
  // The software device is slow, so steps and texts are short.
  const options = { model: await realEmbedder(), device: "vulkan", context: 32, stepTokens: 32, slots: 4 };
  const runner = await openWith(softwareGpus(1), options);
  expect(runner.status().plan.devices[0].weights_bytes).toBeGreaterThan(0);
  await expectAgreement(
    runner,
    expected["all-MiniLM-L6-v2"].filter(({ tokens }) => tokens <= 16).slice(0, 8),
    0.999,
  );
});
