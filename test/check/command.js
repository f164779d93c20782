// Runs `plateau check --json`, as a script would, and builds the faults that it must find.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { runTool } from "../../dist/system/build-step.js";

export const CLI = [process.execPath, join(import.meta.dirname, "../../dist/cli/main.js")];

/** A library for LD_PRELOAD. The variable WRONG names one of the faults in faults.cpp. */
export async function buildFaults(library) {
  const flags = ["-std=c++20", "-shared", "-fPIC", `-I${await llamaSource()}/ggml/include`];
  await runTool("c++", [...flags, join(import.meta.dirname, "faults.cpp"), "-o", library, "-ldl"]);
}

/** `command` is the program and arguments that stand for `plateau`. */
export function plateauCheck([program, ...command], flags, { env } = {}) {
  return new Promise((resolve, reject) => {
    const args = [...command, "check", "--json", ...flags];
    execFile(program, args, { env: { ...process.env, ...env } }, (error, stdout, stderr) => {
      if (stdout === "") reject(new Error(`plateau check printed no report:\n${stderr}`));
      else resolve({ code: error?.code ?? 0, report: JSON.parse(stdout) });
    });
  });
}
