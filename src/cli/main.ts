#!/usr/bin/env -S env MALLOC_ARENA_MAX=1 MALLOC_MMAP_THRESHOLD_=262144 node
// The `plateau` command. Only the chosen command's code is loaded, so that a process holds nothing it does not run.
// The first line makes glibc give back what is freed. Left alone, it keeps a heap for each thread, even one that has
// ended, and after a burst of large blocks it stops returning those. The line has a second `env`
// because pnpm's launcher takes the first word after -S for the program.
import { readFileSync } from "node:fs";
import { Command } from "commander";
import { messageOf } from "../protocol/errors.js";
import { flag } from "./flags.js";
import { boundHeap } from "./heap.js";

const COMMANDS = {
  serve: "Run the API, a worker and the webhook sender on one machine",
  api: "Run the API, the webhook sender and the batch coordinator",
  worker: "Run a worker",
  batch: "Generate an answer for each row of a file",
  jobs: "List, show, cancel or retry a server's jobs",
  batches: "List, show or cancel a server's batches",
  plan: "Print the memory plan, without loading weights",
  check: "Test this machine's device on generated weights, with no network",
  pull: "Download and prepare a model",
  retire: "Forget a model or a queue that has no workers, and fail the model's waiting jobs",
  "build-cuda": "Build the CUDA code for named cards, ahead of time",
};

/** What each command's file exports: it adds the flags and the action. */
interface CommandFile {
  define(command: Command): void;
}

let applyConfig: ((command: Command) => void) | undefined;

/** Takes --config's flags right after its own, so that both are checked together for conflicts and missing ones. */
class ConfiguredCommand extends Command {
  override createCommand(name?: string): Command {
    return new ConfiguredCommand(name);
  }

  override parseOptions(args: string[]) {
    const parsed = super.parseOptions(args);
    if (this.commands.length === 0) applyConfig?.(this);
    return parsed;
  }
}

// Before the command's code is loaded, since loading it is enough to grow the heap.
boundHeap();

const { version } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
const program = new ConfiguredCommand("plateau")
  .description("An LLM inference worker whose memory never grows")
  .version(version)
  .addOption(flag("--config <file>", "flags in YAML; the command line and variables win over it"))
  .configureHelp({ showGlobalOptions: true })
  .hook("preSubcommand", async (root, command) => {
    const { config } = root.opts<{ config?: string }>();
    if (!config) return;
    const { loadConfig } = await import("./config-file.js");
    applyConfig = await loadConfig(config, command.name(), Object.keys(COMMANDS));
  });

try {
  const chosen = process.argv[process.argv[2] === "help" ? 3 : 2];
  for (const [name, description] of Object.entries(COMMANDS)) {
    const command = program.command(name).description(description);
    if (name === chosen) ((await import(`./${name}.js`)) as CommandFile).define(command);
  }
  await program.parseAsync();
} catch (error) {
  console.error(`plateau: ${messageOf(error)}`);
  process.exit(1);
}
