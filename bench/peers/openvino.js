// Installs OpenVINO GenAI in a Python of its own, and exports a model for it in its own nearest format.
import { rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { makeOnce, runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";

const VERSION = "2026.4.1.0";
// The exporter traces the model with TorchScript, which later versions of torch have dropped.
const PACKAGES = [`openvino-genai==${VERSION}`, "optimum-intel==2.2.0", "nncf==3.4.0", "torch==2.10.0"];
const SCRIPT = fileURLToPath(new URL("openvino-genai.py", import.meta.url));

/** It cannot read GGUF files in BF16, or with Q5_0 as small Q4_K_M models have. It computes in BF16 wherever the CPU can. */
const WEIGHT_FORMATS = { Q8_0: "int8", Q4_K_M: "int4", BF16: "fp16" };

export const NO_TELEMETRY = { OPENVINO_TELEMETRY_OPTOUT: "1", HF_HUB_DISABLE_TELEMETRY: "1" };

/** The program and its arguments, for an `action` of the script on a model of the hub. */
export async function openvinoCommand(action, repository, format) {
  const weights = WEIGHT_FORMATS[format];
  if (!weights) throw new Error(`OpenVINO has no format that is like ${format}. Leave it out with --peers.`);
  const folder = join(defaultCacheDir(), `openvino-${VERSION}`);
  const python = join(folder, "bin", "python");
  await makeOnce(`${folder}.ready`, async () => {
    console.error("Installing OpenVINO and its exporter. This happens once, and takes several gigabytes.");
    await runTool("python3", ["-m", "venv", folder]);
    await runTool(python, ["-m", "pip", "install", "--quiet", "--no-compile", ...PACKAGES]);
    await writeFile(`${folder}.ready`, "");
  });
  const model = join(folder, "models", `${repository}-${weights}`);
  await makeOnce(model, async () => {
    const settings = Object.entries(NO_TELEMETRY).map(([name, value]) => `${name}=${value}`);
    const exporter = [python, "-m", "optimum.commands.optimum_cli", "export", "openvino"];
    const options = [
      "--model",
      repository,
      "--task",
      "text-generation-with-past",
      "--weight-format",
      weights,
    ];
    if (weights === "int4") options.push("--group-size-fallback", "adjust");
    await rm(`${model}.partial`, { recursive: true, force: true });
    await runTool("env", [...settings, ...exporter, ...options, `${model}.partial`]);
    await rename(`${model}.partial`, model);
  });
  return [python, [SCRIPT, action, model]];
}
