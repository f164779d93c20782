// Makes a cached file once, with outside tools, however many processes want it at the same moment.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { promisify } from "node:util";
import { withLock } from "./file-lock.js";

/** A build may starve this process of the CPU, and so of the chance to renew its lock. */
const STALE_LOCK_MS = 60_000;

/** `make` must create `path` in one move, such as a rename. */
export async function makeOnce(path: string, make: () => Promise<void>): Promise<string> {
  if (!existsSync(path))
    await withLock(path, async () => existsSync(path) || make(), undefined, STALE_LOCK_MS);
  return path;
}

export async function runTool(tool: string, args: string[], cwd?: string): Promise<void> {
  try {
    await promisify(execFile)(tool, args, { cwd, maxBuffer: 64 * 2 ** 20 });
  } catch (error) {
    const { code, stdout, stderr } = error as { code?: unknown; stdout?: string; stderr?: string };
    if (code === "ENOENT") throw new Error(`${tool} is not installed.`);
    throw new Error(`${tool} failed:\n${`${stdout}${stderr}`.trim().slice(-6000)}`);
  }
}
