// `plateau check`: tests this machine's device on generated weights. It needs no network.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Command } from "commander";
import { CHECK_NAMES, type CheckResult, runChecks } from "../check/check.js";
import { Rig } from "../check/rig.js";
import { BENCHMARKS, type BenchmarkName } from "../check/speed.js";
import { addEngineFlags, type EngineFlags, engineOptionsFrom } from "./engine-flags.js";
import { flag, repeatedFlag } from "./flags.js";

type CheckFlags = EngineFlags & { json?: boolean; only?: string[]; benchmark?: BenchmarkName };

const NOTE = `
The models are generated, so the flags that name or serve a model have no effect.
The ceiling, soak and batch checks default to --slots 16 and --context 256.`;

function checkName(text: string): string {
  if (!CHECK_NAMES.includes(text)) throw new Error(`The checks are: ${CHECK_NAMES.join(", ")}.`);
  return text;
}

/** Removed however the process ends, since the benchmark's model takes up to 15 GiB. */
function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "plateau-check-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => process.exit(1));
  return folder;
}

async function check(flags: CheckFlags): Promise<void> {
  const print = flags.json ? console.error : console.log;
  const onResult = ({ name, ok, detail }: CheckResult) =>
    print(`${ok ? "ok    " : "FAILED"} ${name.padEnd(14)} ${detail}`);
  const rig = new Rig(scratchFolder(), engineOptionsFrom(flags));
  const report = await runChecks(rig, { only: flags.only, benchmark: flags.benchmark, onResult });

  const failed = report.checks.filter(({ ok }) => !ok).length;
  print(`\n${report.ok ? "Every check passed" : `${failed} failed`} on ${report.device}.`);
  if (flags.json) console.log(JSON.stringify(report, null, 2));
  process.exitCode = report.ok ? 0 : 1;
}

export function define(command: Command): void {
  const benchmark = flag("--benchmark [size]", "also time a large model beside a plain llama.cpp loop");
  addEngineFlags(command)
    .addOption(repeatedFlag("--only <checks>", "run only these, such as ceiling,soak", checkName))
    .addOption(benchmark.choices(Object.keys(BENCHMARKS)).preset("8b"))
    .addOption(flag("--json", "print the report as JSON, and progress on standard error"))
    .addHelpText("after", NOTE)
    .action(check);
}
