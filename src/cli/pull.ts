// `plateau pull`: downloads and imports a model ahead of time, and prints the path of its GGUF file.
import type { Command } from "commander";
import { quantize } from "../engine/quantize.js";
import { prepareModel } from "../model/prepare.js";
import { progressReporter } from "../model/progress.js";
import { DEFAULT_MODEL } from "./engine-flags.js";
import { flag } from "./flags.js";

export function define(command: Command): void {
  command
    .argument("[model]", "hf:owner/repo[@revision][:quant], or a Hugging Face folder[:quant]")
    .addOption(flag("--model <model>", "the same, as other commands take it").default(DEFAULT_MODEL))
    .addOption(flag("--cache-dir <folder>", "where downloaded and imported models are kept"))
    .action(async (model: string | undefined, flags: { model: string; cacheDir?: string }) => {
      const options = { cacheDir: flags.cacheDir, quantize, refresh: true, onProgress: progressReporter() };
      console.log((await prepareModel(model ?? flags.model, options)).path);
    });
}
