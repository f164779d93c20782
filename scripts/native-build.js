// Configures a build of native/ in its own folder under build/.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { ROOT, run } from "./run.js";

/** With these, ccache leaves the clone's place out of its keys, so that every clone on a machine shares its objects. */
const CCACHE = { CCACHE_BASEDIR: ROOT, CCACHE_NOHASHDIR: "1" };
const OPTIONS = { stdio: ["ignore", "ignore", "inherit"], env: { ...process.env, ...CCACHE } };

export function configure(name, definitions) {
  const folder = join(ROOT, "build", name);
  const flags = Object.entries(definitions).map(([key, value]) => `-D${key}=${value}`);
  run("cmake", ["-S", "native", "-B", folder, ...flags], OPTIONS);
  return folder;
}

export function build(name, definitions, target = "all") {
  const folder = configure(name, definitions);
  console.log(`Building ${name}`);
  run(
    "cmake",
    ["--build", folder, "--target", target, "--parallel", String(availableParallelism())],
    OPTIONS,
  );
  return folder;
}
