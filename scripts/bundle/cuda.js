// What a bundle needs to run on an NVIDIA card: the source to build for it, or code that is already built.
import { cpSync, readdirSync } from "node:fs";
import { join, relative } from "node:path";
import { builtAttention, builtPlugin } from "../../dist/addon/cuda/build.js";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";

function copyToCache(path, bundle) {
  cpSync(path, join(bundle, "cache/plateau", relative(defaultCacheDir(), path)), { recursive: true });
}

export async function copyCudaSource(bundle) {
  const source = await llamaSource();
  const headers = readdirSync(join(source, "ggml/src")).filter((name) => name.endsWith(".h"));
  const parts = [
    "LICENSE",
    "ggml/include",
    "ggml/src/ggml-cuda",
    ...headers.map((name) => `ggml/src/${name}`),
  ];
  for (const part of parts) copyToCache(join(source, part), bundle);
}

/** `cards` are compute capabilities, such as 90. */
export function copyBuiltCuda(bundle, cards) {
  for (const find of [builtPlugin, builtAttention]) {
    const file = find(cards);
    if (!file)
      throw new Error(`That card's code is not built. Run "plateau build-cuda --arch ${cards}" first.`);
    copyToCache(file, bundle);
  }
}
