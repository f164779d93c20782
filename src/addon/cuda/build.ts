// Builds machine code for a card, once, into the cache: llama.cpp's CUDA plug-in, and our attention kernel.
// It calls nvcc itself, so that a host needs no cmake.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { makeOnce, runTool } from "../../system/build-step.js";
import { defaultCacheDir } from "../../system/cache-dir.js";
import { parallelCompilers } from "../../system/host.js";
import type { OnProgress } from "../../system/progress.js";
import { NATIVE_FOLDER } from "../addon-build.js";
import { LLAMA_VERSION, llamaLibraries, llamaSource } from "../llama-source.js";
import {
  type Architecture,
  architectureNames,
  machineCodeFlags,
  suitsCards,
  type Toolkit,
  toolkitLibrary,
} from "./toolkit.js";

const KERNEL_FOLDER = join(NATIVE_FOLDER, "cuda", "kernel");
const PLUGIN_PREFIX = `ggml-cuda-${LLAMA_VERSION}-`;
/** ggml has an attention kernel for each pair of these types of keys and values. */
const CACHE_TYPES = ["f16", "bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0"];
/** Plateau's cache is always F16. ggml's dispatcher must be told of every pair whether it was built. */
const ATTENTION_FLAGS = CACHE_TYPES.flatMap((keys) =>
  CACHE_TYPES.map((values) => {
    const isBuilt = keys === "f16" && values === "f16";
    return `-DGGML_CUDA_FA_${keys}_${values}=${Number(isBuilt)}`.toUpperCase();
  }),
);
/** What ggml's own CMake file gives nvcc for a plug-in with CUDA graphs. */
const PLUGIN_FLAGS = [
  ...["-std=c++17", "-O3", "-use_fast_math", "-extended-lambda", "-Xcompiler=-fPIC", "-w"],
  ...["-Xfatbin=-compress-all", "-DNDEBUG", "-D_GNU_SOURCE", "-DGGML_CUDA_USE_GRAPHS"],
  ...["-DGGML_SHARED", "-DGGML_BACKEND_DL", "-DGGML_BACKEND_BUILD", "-DGGML_BACKEND_SHARED"],
  ...ATTENTION_FLAGS,
];
/** The largest of the plug-in's files takes about this much to compile. */
const COMPILER_BYTES = 2 * 2 ** 30;

const cudaFolder = () => join(defaultCacheDir(), "cuda");

function built(prefix: string, suffix: string, cards: Architecture[]): string | undefined {
  const files = existsSync(cudaFolder()) ? readdirSync(cudaFolder()) : [];
  const file = files.find(
    (name) => name.startsWith(prefix) && name.endsWith(suffix) && suitsCards(name, cards),
  );
  return file && join(cudaFolder(), file);
}

/** Writes `output` in one move, so that a killed build leaves no half of a file. */
async function nvcc(toolkit: Toolkit, args: string[], output: string): Promise<void> {
  await runTool(toolkit.nvcc, [...args, "-o", `${output}.partial`]);
  await rename(`${output}.partial`, output);
}

function pluginSources(folder: string): string[] {
  const unused = /fattn-vec-instance-(?!f16-f16\.)/;
  return readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".cu") && !unused.test(file))
    .map((file) => join(folder, file));
}

async function linkPlugin(
  toolkit: Toolkit,
  objects: string[],
  scratch: string,
  target: string,
): Promise<void> {
  // The driver is not there when an image is built, so an empty library lends its name.
  const driver = join(scratch, "driver.so");
  await writeFile(`${driver}.c`, "");
  await nvcc(toolkit, ["-shared", "-cudart=none", "-Xlinker=-soname=libcuda.so.1", `${driver}.c`], driver);
  const ours = [toolkitLibrary(toolkit, "cudart"), toolkitLibrary(toolkit, "cublas")];
  const libraries = [join(await llamaLibraries(), "libggml-base.so"), ...ours, driver];
  const linker = ["--no-as-needed", ...libraries, "--strip-all", "--enable-new-dtags"];
  linker.push(`-rpath=${join(ours[0] as string, "..")}`);
  await nvcc(
    toolkit,
    ["-shared", "-cudart=none", ...objects, ...linker.map((arg) => `-Xlinker=${arg}`)],
    target,
  );
}

export function builtPlugin(cards: Architecture[]): string | undefined {
  return built(PLUGIN_PREFIX, ".so", cards);
}

/** It takes about an hour of CPU for each architecture. A build that is stopped resumes. */
export function buildPlugin(
  toolkit: Toolkit,
  cards: Architecture[],
  onProgress?: OnProgress,
): Promise<string> {
  const target = join(cudaFolder(), `${PLUGIN_PREFIX}${architectureNames(cards)}.so`);
  return makeOnce(target, async () => {
    const ggml = join(await llamaSource(), "ggml");
    const sources = pluginSources(join(ggml, "src", "ggml-cuda"));
    const scratch = `${target}.objects`;
    await mkdir(scratch, { recursive: true });
    const objectOf = (source: string) => join(scratch, `${basename(source)}.o`);
    const flags = [...PLUGIN_FLAGS, ...machineCodeFlags(cards), `-I${ggml}/include`, `-I${ggml}/src`];

    const waiting = sources.filter((source) => !existsSync(objectOf(source)));
    const files = { done: sources.length - waiting.length, total: sources.length };
    const task = `Building llama.cpp's CUDA plug-in for ${architectureNames(cards)}, once`;
    async function compileWaiting(): Promise<void> {
      for (let source = waiting.pop(); source; source = waiting.pop()) {
        await nvcc(toolkit, [...flags, "-c", source], objectOf(source));
        files.done++;
        onProgress?.({ task, files });
      }
    }
    onProgress?.({ task, files });
    try {
      await Promise.all(Array.from({ length: parallelCompilers(COMPILER_BYTES) }, compileWaiting));
    } finally {
      // After one file has failed, the other compilers take no more.
      waiting.length = 0;
    }
    await linkPlugin(toolkit, sources.map(objectOf), scratch, target);
    await rm(scratch, { recursive: true });
  });
}

/** Changes with the kernel's source, whose arguments must match the addon's. */
function attentionPrefix(): string {
  const hash = createHash("sha256");
  for (const file of readdirSync(KERNEL_FOLDER).sort()) hash.update(readFileSync(join(KERNEL_FOLDER, file)));
  return `attention-${hash.digest("hex").slice(0, 16)}-`;
}

export function builtAttention(cards: Architecture[]): string | undefined {
  return built(attentionPrefix(), ".fatbin", cards);
}

/** Device code alone, which the addon hands to the driver. It takes seconds. */
export function buildAttention(toolkit: Toolkit, cards: Architecture[]): Promise<string> {
  const target = join(cudaFolder(), `${attentionPrefix()}${architectureNames(cards)}.fatbin`);
  const flags = ["-fatbin", "-std=c++20", "-O3", ...machineCodeFlags(cards), `-I${NATIVE_FOLDER}`];
  return makeOnce(target, () => nvcc(toolkit, [...flags, join(KERNEL_FOLDER, "attention.cu")], target));
}
