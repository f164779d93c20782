// `plateau batch`: an answer for each row of a file, from an engine of its own or from a server's fleet.
import { constants } from "node:os";
import type { Command } from "commander";
import type { RowSettings } from "../batch/input/requests.js";
import { readSchemaFile } from "../batch/input/schema-file.js";
import type { AnswerFlags } from "../batch/output/answer-columns.js";
import { acceptRequest } from "../operations/accept.js";
import { messageOf } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { COMPLETION_URL } from "../protocol/request.js";
import { startTelemetry } from "../telemetry/sdk.js";
import { dryRun } from "./batch/dry-run.js";
import { localBackend } from "./batch/local.js";
import { Meter } from "./batch/meter.js";
import { remoteBackend } from "./batch/remote.js";
import { runBatch } from "./batch/run.js";
import type { Source } from "./batch/survey.js";
import { addBatchFlags, type BatchFlags, REQUEST_FLAGS } from "./batch-flags.js";
import { addEngineFlags, engineOptionsFrom, limitsFrom } from "./engine-flags.js";

const SOME_ROWS_FAILED = 3;
const SAMPLING_FLAGS = ["topP", "topK", "minP", "seed"];

/** Checked once here, so that a wrong flag is one error and not one for each row. */
async function settingsFrom(flags: BatchFlags, model: string | undefined, limits: Limits, meter: Meter) {
  const { prompt, system, raw, embed, truncate, choices, confidence, columns } = flags;
  if (prompt === undefined && (system !== undefined || raw))
    throw new Error("--system and --raw need --prompt.");
  if (truncate && (prompt ?? embed) === undefined)
    throw new Error("--truncate needs --prompt or --embed. A batch line can set truncate_prompt_tokens.");
  if (prompt !== undefined && confidence && !flags.schema && !choices)
    throw new Error("--confidence needs --choices, or a --schema with an enum or a boolean.");
  const format = flags.schema ? await readSchemaFile(flags.schema, limits) : undefined;
  // A table's labels should be the same in every run. Batch lines keep the API's default.
  const isGreedy = prompt !== undefined && flags.temperature === undefined;
  if (isGreedy && SAMPLING_FLAGS.some((name) => flags[name] !== undefined))
    meter.say(
      "--top-p, --top-k, --min-p and --seed do nothing to a greedy answer. To sample, give a --temperature.",
    );
  const values: BatchFlags = isGreedy && !choices ? { ...flags, temperature: 0 } : flags;
  // A request's digest depends on the order of its fields, so a change to this order would make saved rows run again.
  const fields = REQUEST_FLAGS.map((option) => [
    option.name().replaceAll("-", "_"),
    values[option.attributeName()],
  ]);
  fields.push(["model", model], ["response_format", format], ["confidence", confidence]);
  // The answer is read from the probabilities. A draw would add nothing, and would keep equal rows from sharing one.
  if (choices)
    fields.push(
      ["structured_outputs", { choice: choices }],
      ["confidence", true],
      ["temperature", flags.temperature ?? 0],
    );
  const defaults = Object.fromEntries(fields.filter(([, value]) => value !== undefined));
  acceptRequest(COMPLETION_URL, { prompt: "Hi", ...defaults }, limits);

  const embeds = embed === undefined ? undefined : true;
  const settings: RowSettings = { prompt: embed ?? prompt, system, raw, embed: embeds, truncate, defaults };
  const schema = format?.json_schema.schema;
  const answers: AnswerFlags = { schema, choices: choices !== undefined, embed: embeds, confidence, columns };
  return { settings, answers };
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
async function run(source: Source, answers: AnswerFlags, flags: BatchFlags, model: string | undefined) {
  const { server, apiKey, output } = flags;
  if (flags.dryRun) {
    const { report, failed } = await dryRun(source, server ? undefined : engineOptionsFrom(flags));
    console.log(report);
    return failed;
  }
  if (output === undefined && flags.limit === undefined)
    throw new Error("Name the output with -o, or add --limit or --dry-run.");
  const backend = server
    ? remoteBackend(server, apiKey, model, source.meter)
    : localBackend(engineOptionsFrom(flags));
  return runBatch(source, { output, backend, answers, flags });
}

async function action(inputs: string[], flags: BatchFlags, command: Command): Promise<void> {
  const { limit, encoding, sheet, maxUnpackedBytes } = flags;
  const named = command.getOptionValueSource("model") === "cli" ? flags.model : undefined;
  const model = flags.server ? (flags.modelName ?? named) : undefined;
  const limits = limitsFrom(flags);
  const meter = new Meter(process.stderr);
  const { settings, answers } = await settingsFrom(flags, model, limits, meter);
  const signal = interruption();
  // A write past `ulimit -f` then fails with a message, as on a full disk.
  process.on("SIGXFSZ", () => {});
  const telemetry = await startTelemetry("batch");
  try {
    const source = { inputs, limit, encoding, sheet, maxUnpackedBytes, settings, limits, meter, signal };
    const failed = await run(source, answers, flags, model);
    process.exitCode = failed > 0 ? SOME_ROWS_FAILED : 0;
  } catch (error) {
    meter.say(`plateau: ${messageOf(error)}`);
    process.exitCode ||= 1;
  } finally {
    await telemetry.close();
  }
}

export function define(command: Command): void {
  addEngineFlags(addBatchFlags(command)).action(action);
}
