// What an import holds in memory.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { MIB } from "../support/engines.js";
import { CHECKPOINTS, checkpointFiles, writeFolder } from "../support/models-checkpoints.js";
import { quantizeFolder } from "../support/models-quantized.js";
import { scratchFolder } from "./scratch.js";

test("an import's peak memory does not grow with the number of layers", { timeout: 600_000 }, async ({
  annotate,
}) => {
  const size = { hidden_size: 1024, intermediate_size: 2048, num_hidden_layers: 1 };
  const source = await writeFolder(
    scratchFolder(),
    await checkpointFiles("qwen2", { config: { ...CHECKPOINTS.qwen2.config, ...size } }),
  );
  async function peakWith(layers) {
    const folder = scratchFolder();
    await quantizeFolder(source, folder, "AWQ", (tensors) => {
      for (const name of Object.keys(tensors).filter((each) => each.includes("layers.0.")))
        for (let layer = 1; layer < layers; layer++)
          tensors[name.replace("layers.0.", `layers.${layer}.`)] = tensors[name];
    });
    const config = JSON.parse(readFileSync(join(folder, "config.json")));
    await writeFolder(folder, { "config.json": { ...config, num_hidden_layers: layers } });
    // The heap is set up as the command's is. The kernel's other figure, maxRSS, starts from the parent's.
    const program = `
      (await import("${new URL("../../dist/cli/heap.js", import.meta.url)}")).boundHeap();
      const { prepareModel } = await import("${new URL("../../dist/model/prepare.js", import.meta.url)}");
      await prepareModel(process.argv[1], { cacheDir: process.argv[2] });
      console.log(/VmHWM:\\s+(\\d+)/.exec(fs.readFileSync("/proc/self/status", "utf8"))[1]);`;
    // glibc is set up as the command's is too.
    const env = { ...process.env, MALLOC_ARENA_MAX: "1", MALLOC_MMAP_THRESHOLD_: "262144" };
    // With no background collector, any buffer that the import drops stays for as long as V8 ever lets it.
    const args = ["--single-threaded-gc", "--input-type=module", "--eval", program, folder, scratchFolder()];
    return 1024 * Number((await promisify(execFile)(process.execPath, args, { env })).stdout);
  }
  // A layer takes 4.7 MiB, so the second import reads 450 MiB more.
  const [few, many] = [await peakWith(48), await peakWith(144)];
  await annotate(`${(few / MIB).toFixed(0)} MiB for 48 layers, and ${(many / MIB).toFixed(0)} for 144`);
  expect(many - few).toBeLessThan(24 * MIB);
});
