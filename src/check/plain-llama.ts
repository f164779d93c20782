// Builds and runs native/check: llama.cpp as anyone would call it, on the same libraries as the engine.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { rename } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { NATIVE_FOLDER } from "../addon/addon-build.js";
import { llamaLibraries, llamaSource } from "../addon/llama-source.js";
import { PREBUILT_FOLDER } from "../addon/packages.js";
import type { TokenId } from "../addon/wire.js";
import { makeOnce, runTool } from "../system/build-step.js";
import { defaultCacheDir } from "../system/cache-dir.js";

const SOURCE_FOLDER = join(NATIVE_FOLDER, "check");

export interface Sequence {
  prompt: TokenId[];
  answer: TokenId[];
  /** Whether it runs with the adapter. */
  adapted: boolean;
}

export interface Workload {
  model: string;
  /** "cpu" keeps the model off every GPU. */
  device: string;
  /** The file of the GPU's back end. */
  plugin?: string;
  threads: number;
  slots: number;
  slotTokens: number;
  stepTokens: number;
  /** One pool for all slots. Without it, each slot has a cache of its own. */
  unifiedCache?: boolean;
  jobs: { prompt: TokenId[]; maxTokens: number }[];
}

export interface Timing {
  seconds: number;
  /** Prompt tokens. */
  computed: number;
  generated: number;
}

async function compile(target: string): Promise<void> {
  const source = await llamaSource();
  const libraries = await llamaLibraries();
  const headers = ["include", "ggml/include", "vendor"].map((folder) => `-I${join(source, folder)}`);
  const linked = readdirSync(libraries)
    .filter((name) => /^lib(llama|ggml|ggml-base)\./.test(name))
    .map((name) => join(libraries, name));
  const inputs = [join(SOURCE_FOLDER, "main.cpp"), ...linked, `-Wl,-rpath,${libraries}`];
  await runTool("c++", ["-std=c++20", "-O2", ...headers, ...inputs, "-o", `${target}.partial`]);
  await rename(`${target}.partial`, target);
}

export async function plainLlamaPath(): Promise<string> {
  if (existsSync(PREBUILT_FOLDER)) return join(PREBUILT_FOLDER, "plain-llama");
  const hash = createHash("sha256").update(await llamaLibraries());
  for (const file of readdirSync(SOURCE_FOLDER).sort()) hash.update(readFileSync(join(SOURCE_FOLDER, file)));
  const target = join(defaultCacheDir(), "addon", `plain-llama-${hash.digest("hex").slice(0, 16)}`);
  return makeOnce(target, () => compile(target));
}

async function run<Result>(task: object): Promise<Result> {
  const libraries = await llamaLibraries();
  const running = promisify(execFile)(await plainLlamaPath(), { maxBuffer: 16 * 2 ** 20 });
  // The pipe breaks only if the program has ended, which is reported below.
  running.child.stdin?.on("error", () => {}).end(JSON.stringify({ ...task, libraries }));
  const { stdout } = await running.catch(({ stderr, signal, message }) => {
    throw new Error(`Plain llama.cpp failed: ${stderr?.trim() || signal || message}`);
  });
  return JSON.parse(stdout);
}

/** On the CPU: the logprob of each token after a sequence's first. Of an encoder-decoder, those of the answer. */
export function scoreOnPlainLlama(
  files: { model: string; adapter?: string },
  sequences: Sequence[],
  threads: number,
): Promise<number[][]> {
  const longest = Math.max(...sequences.map(({ prompt, answer }) => prompt.length + answer.length));
  const shape = { slots: 1, slotTokens: longest, stepTokens: longest };
  return run({ action: "score", device: "cpu", ...files, ...shape, threads, sequences });
}

/** On the CPU: the mean of an encoder's outputs, for each prompt. */
export function embedOnPlainLlama(model: string, prompts: TokenId[][], threads: number): Promise<number[][]> {
  const longest = Math.max(...prompts.map((prompt) => prompt.length));
  const shape = { slots: 1, slotTokens: longest, stepTokens: longest };
  return run({ action: "embed", device: "cpu", model, ...shape, threads, prompts });
}

/** Loading and a warm-up are outside the time. */
export function timeOnPlainLlama(workload: Workload): Promise<Timing & { peakBytes: number }> {
  return run({ action: "time", ...workload });
}
