// A Python with the real clients that the tests drive. PLATEAU_TEST_PYTHON names one of your own.
import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { makeOnce, runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";

const PACKAGES = ["openai==3.76.1", "huggingface-hub==2.8.0"];
export const ANTHROPIC_SDK = "anthropic==2.25.0";
export const BULLMQ_CLIENT = "bullmq==3.4.4";

/** Each list of packages gets an environment of its own, in the folder that this gives. */
export async function pythonEnvironment(packages) {
  const folder = join(defaultCacheDir(), "test-python", packages.join("_").replace(/[^\w.]+/g, "-"));
  await makeOnce(`${folder}.ready`, async () => {
    await rm(folder, { recursive: true, force: true });
    await runTool("python3", ["-m", "venv", folder]);
    await runTool(join(folder, "bin", "python"), [
      "-m",
      "pip",
      "install",
      "--quiet",
      "--no-compile",
      ...packages,
    ]);
    await writeFile(`${folder}.ready`, "");
  });
  return folder;
}

export async function pythonPath(packages = PACKAGES) {
  return process.env.PLATEAU_TEST_PYTHON || join(await pythonEnvironment(packages), "bin", "python");
}
