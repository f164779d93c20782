// Runs a tool from the project's root, with its output shown. A failure ends this process with its code.
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));

export function run(tool, args, options = {}) {
  const { status, error } = spawnSync(tool, args, { cwd: ROOT, stdio: "inherit", ...options });
  if (error) console.error(`Cannot run ${tool}: ${error.message}`);
  if (status !== 0) process.exit(status ?? 1);
}
