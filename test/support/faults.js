// Plants a fault in llama.cpp for any process that starts an engine, by preloading native/test/faults.cpp.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { rename } from "node:fs/promises";
import { join } from "node:path";
import { NATIVE_FOLDER } from "../../dist/addon/addon-build.js";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { makeOnce, runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";

const VARIABLES = {
  crashOnToken: "FAULT_CRASH_ON_TOKEN",
  hangOnToken: "FAULT_HANG_ON_TOKEN",
  spinOnToken: "FAULT_SPIN_ON_TOKEN",
  failOnToken: "FAULT_FAIL_ON_TOKEN",
  nanOnToken: "FAULT_NAN_ON_TOKEN",
  growBufferOnToken: "FAULT_GROW_BUFFER_ON_TOKEN",
  hold100MibOnToken: "FAULT_HOLD_100_MIB_ON_TOKEN",
  loseStateOnToken: "FAULT_LOSE_STATE_ON_TOKEN",
  leakKv: "FAULT_LEAK_KV",
  leakBytesPerStep: "FAULT_LEAK_BYTES_PER_STEP",
};

/** The token faults fire in any step that decodes that token. The rehearsal decodes only token 0. */
export async function faultEnv(faults) {
  const source = join(NATIVE_FOLDER, "test", "faults.cpp");
  const hash = createHash("sha256").update(readFileSync(source)).digest("hex").slice(0, 16);
  const library = join(defaultCacheDir(), "test-faults", `${hash}.so`);
  await makeOnce(library, async () => {
    const llama = await llamaSource();
    const flags = ["-std=c++20", "-shared", "-fPIC", `-I${llama}/include`, `-I${llama}/ggml/include`];
    await runTool("c++", [...flags, source, "-o", `${library}.partial`, "-ldl"]);
    await rename(`${library}.partial`, library);
  });
  const settings = Object.entries(faults).map(([fault, value]) => [VARIABLES[fault], String(Number(value))]);
  return { LD_PRELOAD: library, ...Object.fromEntries(settings) };
}
