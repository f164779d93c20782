// What a bundle has of llama.cpp: its libraries, and for an NVIDIA card the source or code that is already built.
import { cpSync, readdirSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { builtAttention, builtPlugin } from "../../dist/addon/cuda/build.js";
import { llamaLibraries, llamaSource, prebuiltPlugin } from "../../dist/addon/llama-source.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";

/** Where a file of this machine's cache goes, from the bundle's root. */
export const inBundle = (path) => join("cache/plateau", relative(defaultCacheDir(), path));

function copyToCache(path, bundle, filter) {
  cpSync(path, join(bundle, inBundle(path)), { recursive: true, filter });
}

export async function copyLibraries(bundle, { withVulkan }) {
  copyToCache(await llamaLibraries(), bundle, (path) => !/llama-(common|addon)/.test(basename(path)));
  if (withVulkan) copyToCache(await prebuiltPlugin("Vulkan"), bundle);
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
