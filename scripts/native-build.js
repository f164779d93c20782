// Configures a build of native/ in its own folder under build/.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { ROOT, run } from "./run.js";

const QUIET = { stdio: ["ignore", "ignore", "inherit"] };

export function configure(name, definitions) {
  const folder = join(ROOT, "build", name);
  const flags = Object.entries(definitions).map(([key, value]) => `-D${key}=${value}`);
  run("cmake", ["-S", "native", "-B", folder, ...flags], QUIET);
  return folder;
}

export function build(name, definitions, target = "all") {
  const folder = configure(name, definitions);
  console.log(`Building ${name}`);
  run("cmake", ["--build", folder, "--target", target, "--parallel", String(availableParallelism())], QUIET);
  return folder;
}
