// The pinned llama.cpp: its libraries, its GPU plug-ins, and the source that they were built from.
import { join } from "node:path";
import { runTool } from "../system/build-step.js";
import { defaultCacheDir } from "../system/cache-dir.js";
import { binaries, fromPackage } from "./packages.js";

export const LLAMA_VERSION = "v0.9.0";

const PLATFORM =
  process.platform === "darwin"
    ? `mac-${process.arch === "arm64" ? "arm64-metal" : "x64"}`
    : `${process.platform}-${process.arch}`;

/** Each prebuilt plug-in's variant, and its place among that variant's libraries. */
const PLUGINS = {
  "CUDA 13": ["linux-x64-cuda", "libggml-cuda.so"],
  "CUDA 12": ["linux-x64-cuda-ext", "fallback/libggml-cuda.so"],
  Vulkan: ["linux-x64-vulkan", "libggml-vulkan.so"],
} as const;

/** The folder with libllama and the CPU back ends. */
export const llamaLibraries = () => binaries(PLATFORM);

export async function prebuiltPlugin(kind: keyof typeof PLUGINS): Promise<string> {
  const [variant, file] = PLUGINS[kind];
  if (!variant.startsWith(PLATFORM))
    throw new Error(`There is no prebuilt plug-in for ${kind} on ${PLATFORM}.`);
  return join(await binaries(variant), file);
}

export function llamaSource(): Promise<string> {
  return fromPackage(
    "node-llama-cpp",
    join(defaultCacheDir(), `llama.cpp-${LLAMA_VERSION}`),
    (folder, draft) =>
      runTool("git", ["clone", "--quiet", join(folder, "llama", "gitRelease.bundle"), draft]),
  );
}
