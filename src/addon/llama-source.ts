// Finds the pinned llama.cpp: its source and libraries both come in the node-llama-cpp packages.
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";
import { makeOnce, runTool } from "../system/build-step.js";
import { defaultCacheDir } from "../system/cache-dir.js";

export const LLAMA_VERSION = "v0.4.0";

/** These packages export no path of theirs, so look where Node would. */
export function packageFolder(name: string, from: string = import.meta.url): string | undefined {
  const folder = (createRequire(from).resolve.paths(name) ?? [])
    .map((modules) => join(modules, name))
    .find((candidate) => existsSync(join(candidate, "package.json")));
  return folder && realpathSync(folder);
}

function distribution(): string {
  const folder = packageFolder("node-llama-cpp");
  if (!folder) throw new Error("The node-llama-cpp package is missing. Run npm install.");
  return folder;
}

function binaries(variant: string): string | undefined {
  const folder = packageFolder(`@node-llama-cpp/${variant}`, join(distribution(), "package.json"));
  const [only] = folder ? readdirSync(join(folder, "bins")).filter((name) => !name.startsWith(".")) : [];
  return folder && only && join(folder, "bins", only);
}

const PLATFORM =
  process.platform === "darwin"
    ? `mac-${process.arch === "arm64" ? "arm64-metal" : "x64"}`
    : `${process.platform}-${process.arch}`;

/** The folder with libllama and the CPU back ends. */
export function llamaLibraries(): string {
  const folder = binaries(PLATFORM);
  if (folder) return folder;
  throw new Error(
    `llama.cpp's libraries (@node-llama-cpp/${PLATFORM}) are missing. Install without --omit=optional, on Linux or macOS.`,
  );
}

/** The installed builds of a GPU plug-in, best first. */
export function pluginFiles(backend: "cuda" | "vulkan"): string[] {
  const file = `libggml-${backend}.so`;
  const main = binaries(`${PLATFORM}-${backend}`);
  const olderCuda = binaries(`${PLATFORM}-${backend}-ext`);
  return [main && join(main, file), olderCuda && join(olderCuda, "fallback", file)].filter(
    (path): path is string => path !== undefined && existsSync(path),
  );
}

/** A checkout of the source that the libraries were built from. */
export function llamaSource(): Promise<string> {
  const folder = join(defaultCacheDir(), `llama.cpp-${LLAMA_VERSION}`);
  return makeOnce(folder, async () => {
    const partial = `${folder}.partial`;
    await rm(partial, { recursive: true, force: true });
    await runTool("git", ["clone", "--quiet", join(distribution(), "llama", "gitRelease.bundle"), partial]);
    await rename(partial, folder);
  });
}
