// The programs of a bundle: Node, Redis, what Plateau compiles on first use, and the scripts that start them.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { addonPath } from "../../dist/addon/addon-build.js";
import { llamaLibraries } from "../../dist/addon/llama-source.js";
import { plainLlamaPath } from "../../dist/check/plain-llama.js";
import { inBundle } from "./llama.js";

/** glibc and the C++ runtime come from the host, whose GPU driver needs the host's own. */
const FROM_HOST = /^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so)/;

// Plateau finds its Redis, llama.cpp and built CUDA code in its cache, so the bundle brings a cache.
const plateauLauncher = (libraries) => `#!/bin/sh
self=$(readlink -f "$0")
root=\${self%/bin/*}
export XDG_CACHE_HOME="$root/cache" MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=262144
export LD_LIBRARY_PATH="$root/${inBundle(libraries)}:$root/prebuilt/node\${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$root/prebuilt/node/node" "$root/dist/cli/main.js" "$@"
`;

const REDIS_LAUNCHER = `#!/bin/sh
folder=\${0%/*}/../../../prebuilt/redis-server
LD_LIBRARY_PATH=$folder exec "$folder/redis-server" "$@"
`;

const output = (tool, args) => execFileSync(tool, args, { encoding: "utf8" });

function copyStripped(program, target) {
  mkdirSync(dirname(target), { recursive: true });
  output("strip", [program, "-o", target]);
}

/** Into prebuilt/NAME, with the shared libraries that it needs. */
function copyWithLibraries(program, name, bundle) {
  const folder = join(bundle, "prebuilt", name);
  copyStripped(program, join(folder, name));
  for (const [, library] of output("ldd", [program]).matchAll(/=> (\/.*) \(0x/g)) {
    if (!FROM_HOST.test(basename(library)))
      cpSync(library, join(folder, basename(library)), { dereference: true });
  }
}

function writeScript(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode: 0o755 });
}

export async function copyPrograms(bundle) {
  copyWithLibraries(process.execPath, "node", bundle);
  copyWithLibraries(output("sh", ["-c", "command -v redis-server"]).trim(), "redis-server", bundle);
  copyStripped(await addonPath(), join(bundle, "prebuilt/plateau.node"));
  copyStripped(await plainLlamaPath(), join(bundle, "prebuilt/plain-llama"));
  writeScript(join(bundle, "bin/plateau"), plateauLauncher(await llamaLibraries()));
  writeScript(join(bundle, "cache/plateau/redis/redis-server"), REDIS_LAUNCHER);
}
