// People have reported of other engines that this kind of checkpoint keeps its memory after it is unloaded.
import { expect, test } from "vitest";
import { openAndClose } from "../runner/reopening.js";
import { MIB, openSupervisor } from "../support/engines.js";
import { isAlive, until } from "../support/processes.js";
import { importQuantized } from "./import-quantized.js";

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
