// Makes a cached file once, with outside tools, however many processes want it at the same moment.
import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { lock } from "proper-lockfile";

/** Runs `action` while no other process runs one for `path`. The lock of a killed process lapses. */
export async function exclusively<T>(path: string, action: () => Promise<T>): Promise<T> {
  await mkdir(dirname(path), { recursive: true });
  const release = await lock(path, {
    realpath: false,
    stale: 60_000,
    retries: { retries: 7200, minTimeout: 500, maxTimeout: 500 },
  });
  try {
    return await action();
  } finally {
    await release();
  }
}

/** `make` must create `path` in one move, such as a rename. */
export async function makeOnce(path: string, make: () => Promise<void>): Promise<string> {
  if (!existsSync(path)) await exclusively(path, async () => existsSync(path) || make());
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
