// Turns what `--model` and `--lora` name into GGUF files that llama.cpp can load.
import { existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import { partsOf, readAllParts, stemOf } from "./gguf/split.js";
import type { OnProgress } from "./progress.js";

export interface PrepareOptions {
  cacheDir?: string;
  onProgress?: OnProgress;
  quantize(inputPath: string, outputPath: string, type: string): Promise<void>;
}

function checked(path: string): string {
  if (!existsSync(path)) throw new Error(`${path} does not exist.`);
  readAllParts(path);
  return resolve(partsOf(path)[0]);
}

export async function prepareModel(
  spec: string,
  _options: PrepareOptions,
): Promise<{ path: string; name: string }> {
  return { path: checked(spec), name: basename(stemOf(spec)) };
}

export async function prepareAdapter(
  path: string,
  _basePath: string,
  _options: { cacheDir?: string } = {},
): Promise<string> {
  return checked(path);
}
