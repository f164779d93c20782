// `plateau pull`: downloads and imports a model and its adapters ahead of time, and prints their GGUF files' paths.
import type { Command } from "commander";
import { quantize } from "../engine/quantize.js";
import { prepareAdapter, prepareModel } from "../model/prepare.js";
import { progressReporter } from "../system/progress.js";
import { DEFAULT_MODEL } from "./engine-flags.js";
import { flag, repeatedFlag } from "./flags.js";

interface PullFlags {
  model: string;
  lora?: string[];
  cacheDir?: string;
}

/** An adapter's name matters only to a worker, but both commands read the same variable. */
const withoutName = (text: string) => text.replace(/^[^=]+=/, "");

export function define(command: Command): void {
  command
    .argument("[model]", "hf:owner/repo[@revision][:quant], or a Hugging Face folder[:quant]")
    .addOption(flag("--model <model>", "the same, as other commands take it").default(DEFAULT_MODEL))
    .addOption(repeatedFlag("--lora <name=path>", "an adapter to prepare for that model", withoutName))
    .addOption(flag("--cache-dir <folder>", "where downloaded and imported models are kept"))
    .action(async (model: string | undefined, flags: PullFlags) => {
      const options = { cacheDir: flags.cacheDir, quantize, refresh: true, onProgress: progressReporter() };
      const { path } = await prepareModel(model ?? flags.model, options);
      console.log(path);
      for (const adapter of flags.lora ?? []) console.log(await prepareAdapter(adapter, path, options));
    });
}
