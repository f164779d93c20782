// Builds llama-server from the pinned source. It gets the very same back-end libraries that Plateau loads.
import { readdirSync } from "node:fs";
import { copyFile, writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { basename, join } from "node:path";
import { LLAMA_VERSION, llamaLibraries, llamaSource } from "../../dist/addon/llama-source.js";
import { makeOnce, runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { freePort, launch, until } from "../../test/support/processes.js";
import { pluginFor } from "./plugin.js";

const OFF = [
  "LLAMA_OPENSSL",
  "LLAMA_BUILD_TESTS",
  "LLAMA_BUILD_EXAMPLES",
  "LLAMA_USE_PREBUILT_UI",
  "GGML_CPU",
];

export async function llamaServerPath() {
  const folder = join(defaultCacheDir(), `llama-server-${LLAMA_VERSION}`);
  await makeOnce(`${folder}.ready`, async () => {
    console.error("Building llama-server. This happens once, and takes about ten minutes on two cores.");
    const flags = [
      "-DCMAKE_BUILD_TYPE=Release",
      "-DGGML_BACKEND_DL=ON",
      ...OFF.map((name) => `-D${name}=OFF`),
    ];
    await runTool("cmake", ["-S", await llamaSource(), "-B", folder, ...flags]);
    await runTool("cmake", [
      "--build",
      folder,
      "--target",
      "llama-server",
      "-j",
      `${availableParallelism()}`,
    ]);
    const libraries = await llamaLibraries();
    for (const name of readdirSync(libraries).filter((file) => file.startsWith("libggml-cpu"))) {
      await copyFile(join(libraries, name), join(folder, "bin", basename(name)));
    }
    await writeFile(`${folder}.ready`, "");
  });
  return join(folder, "bin", "llama-server");
}

/** A server on loopback that has loaded its model. */
export async function startLlamaServer(flags, device) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const args = ["--host", "127.0.0.1", "--port", port, ...flags].map(String);
  const env = { GGML_BACKEND_PATH: await pluginFor(device) };
  const server = launch(await llamaServerPath(), args, { env });
  await server.printed(/listening on/);
  await until(async () => (await fetch(`${url}/health`)).ok, "llama-server to load");
  return { ...server, url };
}
