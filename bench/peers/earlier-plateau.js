// Builds an earlier commit of Plateau in the cache, to be measured beside this one.
import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { makeOnce, runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { ROOT } from "../../scripts/run.js";

export const RELEASE_2 = "472b743";

export async function builtFolderOf(commit) {
  const folder = join(defaultCacheDir(), `plateau-${commit}`);
  await makeOnce(`${folder}.ready`, async () => {
    await mkdir(folder, { recursive: true });
    await runTool("git", ["archive", "--output", `${folder}.tar`, commit], ROOT);
    await runTool("tar", ["-xf", `${folder}.tar`], folder);
    await rm(`${folder}.tar`);
    await runTool(process.execPath, ["scripts/setup.js", "start"], folder);
    await writeFile(`${folder}.ready`, "");
  });
  return folder;
}

/** That commit's own `startService`. */
export async function serviceStarterOf(commit) {
  const service = join(await builtFolderOf(commit), "test/support/service.js");
  return (await import(pathToFileURL(service))).startService;
}
