// A workspace whose `run` calls the command in this process. That saves its start-up, in tests that run it many times.
import { Command } from "commander";
import { vi } from "vitest";
import { define } from "../../dist/cli/batch.js";
import { ENGINE, workspace } from "./command.js";

const SIGNALS = ["SIGINT", "SIGTERM", "SIGXFSZ"];

/** The command uses the process's folder, exit code and standard error, so only one may run at a time. */
async function runIn(folder, args) {
  const command = new Command();
  define(command);
  const engine = args.includes("--server") ? [] : ENGINE;
  const [cwd, listeners] = [process.cwd(), SIGNALS.flatMap((name) => process.listeners(name))];
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  process.chdir(folder);
  try {
    await command.parseAsync([...engine, ...args.map(String)], { from: "user" });
    return { code: process.exitCode, output: write.mock.calls.map(([text]) => text).join("") };
  } finally {
    process.chdir(cwd);
    process.exitCode = undefined;
    write.mockRestore();
    for (const name of SIGNALS)
      for (const each of process.listeners(name)) if (!listeners.includes(each)) process.off(name, each);
  }
}

export function inProcessWorkspace() {
  const space = workspace();
  return { ...space, run: (args) => runIn(space.folder, args) };
}
