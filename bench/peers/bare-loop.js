// Builds bare-loop.cpp against the libraries that Plateau loads.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { llamaLibraries, llamaSource } from "../../dist/addon/llama-source.js";
import { makeOnce, runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";

const SOURCE = fileURLToPath(new URL("bare-loop.cpp", import.meta.url));

/** The program, and its arguments. */
export async function bareLoopCommand() {
  const libraries = llamaLibraries();
  const hash = createHash("sha256").update(libraries).update(readFileSync(SOURCE)).digest("hex");
  const program = join(defaultCacheDir(), `bare-loop-${hash.slice(0, 16)}`);
  await makeOnce(program, async () => {
    const source = await llamaSource();
    const headers = ["include", "ggml/include", "vendor"].map((folder) => `-I${join(source, folder)}`);
    const linked = readdirSync(libraries)
      .filter((name) => /^lib(llama|ggml|ggml-base)\./.test(name))
      .map((name) => join(libraries, name));
    await runTool("c++", [
      "-std=c++20",
      "-O2",
      ...headers,
      SOURCE,
      ...linked,
      `-Wl,-rpath,${libraries}`,
      "-o",
      program,
    ]);
  });
  return [program, [libraries]];
}
