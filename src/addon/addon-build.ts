// Compiles the addon on first use, into the cache, so that installing Plateau runs no script.
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { mkdtemp, rename, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf } from "../protocol/errors.js";
import { makeOnce, runTool } from "../system/build-step.js";
import { defaultCacheDir } from "../system/cache-dir.js";
import { parallelCompilers } from "../system/host.js";
import { llamaLibraries, llamaSource } from "./llama-source.js";
import { PREBUILT_FOLDER, packageFolder } from "./packages.js";

export const NATIVE_FOLDER = fileURLToPath(new URL("../../native", import.meta.url));

/** An allowance for one C++ compiler. */
const COMPILER_BYTES = 2 ** 30;

/** Changes whenever the addon would: with its source, or with the place of the libraries that it links. */
function fingerprint(libraries: string): string {
  const hash = createHash("sha256").update(libraries);
  const files = readdirSync(NATIVE_FOLDER, { recursive: true, encoding: "utf8" });
  for (const file of files.filter((name) => /^(?!test\/|check\/).*\.(h|cpp|txt)$/.test(name)).sort()) {
    hash.update(file).update(readFileSync(join(NATIVE_FOLDER, file)));
  }
  return hash.digest("hex").slice(0, 16);
}

/** The definitions that native/CMakeLists.txt needs for the addon. */
export async function addonDefinitions(): Promise<Record<string, string | undefined>> {
  return {
    LLAMA_SOURCE: await llamaSource(),
    LLAMA_LIBRARIES: await llamaLibraries(),
    NODE_ADDON_API: packageFolder("node-addon-api"),
    NODE_API_HEADERS: packageFolder(
      "node-api-headers",
      join(packageFolder("cmake-js") ?? "", "package.json"),
    ),
  };
}

async function compile(target: string): Promise<void> {
  const definitions = Object.entries(await addonDefinitions()).map(([name, value]) => `--CD${name}=${value}`);
  console.error("Building Plateau's addon. This happens once, and takes about a minute.");
  const scratch = await mkdtemp(join(dirname(target), "build-"));
  try {
    const cmakeJs = createRequire(import.meta.url).resolve("cmake-js/bin/cmake-js");
    const jobs = String(Math.min(parallelCompilers(COMPILER_BYTES), 8));
    const args = ["compile", "--directory", NATIVE_FOLDER, "--out", scratch, "--parallel", jobs];
    await runTool(process.execPath, [cmakeJs, ...args, ...definitions], dirname(scratch));
    await rename(join(scratch, "Release", "plateau.node"), target);
  } catch (error) {
    throw new Error(`The addon did not build. It needs git, cmake and a C++20 compiler. ${messageOf(error)}`);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

let knownFingerprint: string | undefined;

export async function addonPath(): Promise<string> {
  if (existsSync(PREBUILT_FOLDER)) return join(PREBUILT_FOLDER, "plateau.node");
  knownFingerprint ??= fingerprint(await llamaLibraries());
  const target = join(defaultCacheDir(), "addon", `plateau-${knownFingerprint}.node`);
  return makeOnce(target, () => compile(target));
}
