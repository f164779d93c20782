// `plateau build-cuda`: builds machine code for named cards ahead of time, as an image must, and prints its paths.
import type { Command } from "commander";
import { buildAttention, buildPlugin } from "../addon/cuda/build.js";
import { findToolkit } from "../addon/cuda/toolkit.js";
import { progressReporter } from "../system/progress.js";
import { integer, repeatedFlag } from "./flags.js";

export function define(command: Command): void {
  const arch = repeatedFlag("--arch <list>", "compute capabilities, such as 80,90", integer(80, 999));
  command.addOption(arch.makeOptionMandatory()).action(async (flags: { arch: number[] }) => {
    const toolkit = findToolkit();
    if (!toolkit) throw new Error("nvcc was not found. Install the CUDA toolkit, or set CUDA_HOME.");
    console.log(await buildAttention(toolkit, flags.arch));
    console.log(await buildPlugin(toolkit, flags.arch, progressReporter()));
  });
}
