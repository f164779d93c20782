// `plateau batch`: an answer for each row of a file, from an engine of its own or from a server's fleet.
import { constants } from "node:os";
import { type Command, Option } from "commander";
import { readSchemaFile } from "../batch/input/schema-file.js";
import { acceptRequest } from "../operations/accept.js";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { COMPLETION_URL } from "../protocol/request.js";
import { startTelemetry } from "../telemetry/sdk.js";
import { localBackend } from "./batch/local.js";
import { Meter } from "./batch/meter.js";
import { remoteBackend } from "./batch/remote.js";
import { dryRun, runBatch, type Source } from "./batch/run.js";
import { addEngineFlags, type EngineFlags, engineOptionsFrom, limitsFrom } from "./engine-flags.js";
import { decimal, flag, integer } from "./flags.js";

const SOME_ROWS_FAILED = 3;

interface Flags extends EngineFlags, Record<string, unknown> {
  output?: string;
  prompt?: string;
  system?: string;
  raw?: boolean;
  encoding?: string;
  schema?: string;
  dryRun?: boolean;
  retryFailed?: boolean;
  restart?: boolean;
  server?: string;
  apiKey?: string;
}

/** Each sets the request field of the same name. */
const REQUEST_FLAGS = [
  flag("--max-tokens <n>", "longest answer", integer(0)),
  flag("--temperature <t>", "0 is greedy", decimal),
  flag("--top-p <p>", "nucleus sampling", decimal),
  flag("--top-k <n>", "keep the n likeliest tokens", integer(-1)),
  flag("--min-p <p>", "drop tokens below this share of the likeliest", decimal),
  flag("--presence-penalty <x>", "as in OpenAI's API", decimal),
  flag("--frequency-penalty <x>", "as in OpenAI's API", decimal),
  flag("--repetition-penalty <x>", "as in vLLM's API", decimal),
  flag("--seed <n>", "reproduces answers under the same batching", integer(Number.MIN_SAFE_INTEGER)),
  flag("--stop <text>", "ends an answer; may repeat").argParser((text, earlier: string[] = []) => [
    ...earlier,
    text,
  ]),
  flag("--ignore-eos", "always generate --max-tokens"),
];

/** Checked once here, so that a wrong flag is one error and not one for each row. */
async function defaultsFrom(flags: Flags, model: string | undefined, limits: Limits, meter: Meter) {
  const fields = REQUEST_FLAGS.map((option) => [
    option.name().replaceAll("-", "_"),
    flags[option.attributeName()],
  ]);
  fields.push(
    ["model", model],
    [
      "response_format",
      flags.schema && (await readSchemaFile(flags.schema, limits, (line) => meter.say(line))),
    ],
  );
  const defaults = Object.fromEntries(fields.filter(([, value]) => value !== undefined));
  acceptRequest(COMPLETION_URL, { prompt: "Hi", ...defaults }, limits);
  return defaults;
}

/** The first signal stops the run cleanly. A second one has its usual effect. */
function interruption(): AbortSignal {
  const controller = new AbortController();
  const names = ["SIGINT", "SIGTERM"] as const;
  const stop = (name: (typeof names)[number]) => {
    for (const each of names) process.off(each, stop);
    process.exitCode = 128 + constants.signals[name];
    controller.abort(new Error("Stopped."));
  };
  for (const name of names) process.on(name, stop);
  return controller.signal;
}

/** Returns how many rows failed, or would. */
async function run(source: Source, flags: Flags, model: string | undefined): Promise<number> {
  const { server, apiKey, output, restart = false, retryFailed = false } = flags;
  if (flags.dryRun) {
    const { report, failed } = await dryRun(source, server ? undefined : engineOptionsFrom(flags));
    console.log(report);
    return failed;
  }
  if (output === undefined) throw new Error("Name the output with -o, or add --dry-run.");
  const backend = server
    ? remoteBackend(server, apiKey, model, source.meter)
    : localBackend(engineOptionsFrom(flags));
  return runBatch(source, { output, backend, restart, retryFailed });
}

async function action(input: string, flags: Flags, command: Command): Promise<void> {
  const { prompt, system, raw, encoding } = flags;
  if (prompt === undefined && (system !== undefined || raw))
    throw new Error("--system and --raw need --prompt.");
  const named = command.getOptionValueSource("model") === "cli" ? flags.model : undefined;
  const model = flags.server ? (flags.modelName ?? named) : undefined;
  const limits = limitsFrom(flags);
  const meter = new Meter(process.stderr);
  const settings = { prompt, system, raw, defaults: await defaultsFrom(flags, model, limits, meter) };
  const signal = interruption();
  // A write past `ulimit -f` then fails with a message, as on a full disk.
  process.on("SIGXFSZ", () => {});
  const telemetry = await startTelemetry("batch");
  try {
    const failed = await run({ input, encoding, settings, limits, meter, signal }, flags, model);
    process.exitCode = failed > 0 ? SOME_ROWS_FAILED : 0;
  } catch (error) {
    meter.say(`plateau: ${messageOf(error)}`);
    process.exitCode ||= 1;
  } finally {
    await telemetry.close();
  }
}

export function define(command: Command): void {
  const groups = {
    "Options:": [
      flag("-o, --output <file>", "JSONL in OpenAI's shape, or a table if it is named .csv or .tsv"),
      flag("--dry-run", "check the rows and count their tokens, and stop"),
      flag("--retry-failed", "run the failed rows again"),
      // No variable sets this one, since it would discard the work of every run.
      new Option("--restart", "discard the saved rows, and replace the output"),
      flag("--server <url>", "have this server's workers run the rows"),
      flag("--api-key <secret>", "the key for --server"),
    ],
    "Input:": [
      flag("--prompt <template>", "makes a request of each record, such as 'Classify: {{text}}'"),
      flag("--system <template>", "a system message before the prompt"),
      flag("--raw", "send the prompt as plain text, with no chat template").conflicts("system"),
      flag("--encoding <name>", "such as shift_jis, for an input that is neither Unicode nor Windows-1252"),
    ],
    "For rows that do not set their own:": [
      ...REQUEST_FLAGS,
      flag("--schema <file>", "a JSON schema that every answer follows"),
    ],
  };
  command.argument("<input>", "OpenAI batch JSONL; with --prompt, CSV, TSV or JSONL records");
  for (const [heading, options] of Object.entries(groups)) {
    for (const option of options) command.addOption(option.helpGroup(heading));
  }
  addEngineFlags(command).action(action);
}
