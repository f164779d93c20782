// `plateau batch`: an answer for each row of a file, from an engine of its own or from a server's fleet.
import { constants } from "node:os";
import type { Command } from "commander";
import { messageOf } from "../protocol/errors.js";
import { startTelemetry } from "../telemetry/sdk.js";
import { withDocuments } from "./batch/documents.js";
import { dryRun } from "./batch/dry-run.js";
import type { BatchFlags } from "./batch/flag-values.js";
import type { Source } from "./batch/input-scan.js";
import { localBackend } from "./batch/local.js";
import { LocalEngine } from "./batch/local-engine.js";
import { Meter } from "./batch/meter.js";
import { remoteBackend } from "./batch/remote.js";
import { runBatch } from "./batch/run.js";
import { type Settings, settingsFrom } from "./batch/settings.js";
import { addBatchFlags, REQUEST_FLAGS } from "./batch-flags.js";
import { addEngineFlags, type EngineFlags, engineOptionsFrom, limitsFrom } from "./engine-flags.js";

type Flags = BatchFlags & EngineFlags;

const SOME_ROWS_FAILED = 3;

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
async function run(given: Source, wanted: Settings, flags: Flags, model: string | undefined) {
  const { server, apiKey, output } = flags;
  const engine = server ? undefined : new LocalEngine(engineOptionsFrom(flags), given.signal);
  const backend = engine ? localBackend(engine) : remoteBackend(server as string, apiKey, model);
  const source = await withDocuments({ ...given, openTokenizer: () => backend.openTokenizer(given) }, flags);
  if (flags.dryRun || flags.estimate) {
    const { report, failed } = await dryRun(source, engine, flags.estimate ? backend : undefined);
    console.log(report);
    return failed;
  }
  if (output === undefined && flags.limit === undefined)
    throw new Error("Name the output with -o, or add --limit or --dry-run.");
  return runBatch(source, wanted, backend, flags);
}

async function action(inputs: string[], flags: Flags, command: Command): Promise<void> {
  const { limit, encoding, sheet, maxUnpackedBytes } = flags;
  const named = command.getOptionValueSource("model") === "cli" ? flags.model : undefined;
  const model = flags.server ? (flags.modelName ?? named) : undefined;
  const limits = limitsFrom(flags);
  const meter = new Meter(process.stderr);
  const wanted = await settingsFrom(flags, { model, limits, meter, requestFlags: REQUEST_FLAGS });
  const { settings, gold } = wanted;
  const signal = interruption();
  // A write past `ulimit -f` then fails with a message, as on a full disk.
  process.on("SIGXFSZ", () => {});
  const telemetry = await startTelemetry("batch");
  try {
    const source = {
      inputs,
      limit,
      encoding,
      sheet,
      maxUnpackedBytes,
      settings,
      gold,
      limits,
      meter,
      signal,
    };
    const failed = await run(source, wanted, command.optsWithGlobals<Flags>(), model);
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
