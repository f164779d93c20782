// Opens a run's progress file. Rows that were saved under other inputs are refused, or brought up to date.
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { isTooLong } from "../../batch/answers.js";
import { type Identity, ProgressFile } from "../../batch/progress-file.js";
import { errorOf, type RowResult, replyOf } from "../../batch/row.js";
import { staleRows } from "../../batch/stale-rows.js";
import { rowCount } from "../../batch/table/wording.js";
import { reusableResults } from "../../batch/update.js";
import { DEFAULT_MODEL, EARLIER_DEFAULT_MODEL } from "../../model/default-model.js";
import type { Backend } from "./backend.js";
import type { Destination } from "./destination.js";
import { adoptEarlierOutput } from "./earlier-output.js";
import { changesBetween, identityOf, THE_MODEL } from "./identity.js";
import type { InputScan } from "./input-scan.js";
import type { Layout } from "./output.js";
import { checkOutput } from "./output-file.js";

/** The user's flags of the same names. */
export interface ResumeFlags {
  restart?: boolean;
  retryFailed?: boolean;
  update?: boolean;
}

interface Run {
  scan: InputScan;
  layout: Layout;
  destination: Destination;
  backend: Backend;
  flags: ResumeFlags & { model?: string; server?: string };
  /** That of the saved rows, if there are any to go on from. */
  earlier: Identity | undefined;
}

const ADD_UPDATE = "Add --update to run the rows whose requests are new";

function refusal({ destination }: Run, changed: string[], fix: string): Error {
  const what = new Intl.ListFormat("en").format(changed) || "their prompts";
  return new Error(
    `Since the rows in ${destination.copy?.name ?? destination.progress} were made, ${what} changed. ${fix}, give -o another name, or add --restart to discard them.`,
  );
}

/** A user who names no model has changed nothing, and cannot know that the default has. */
function howToUndo(changed: string[], { flags }: Run): string {
  const isOnDefault = changed.includes(THE_MODEL) && !flags.server && flags.model === DEFAULT_MODEL;
  return isOnDefault
    ? `If they are from the default model of release 1 or 2, add --model ${EARLIER_DEFAULT_MODEL}. Or undo that`
    : "Undo that";
}

/** The saved results that are still valid, at the rows that they have now. A refusal comes before the first of them. */
function updated(saved: ProgressFile, changed: string[], run: Run) {
  const { scan, destination, flags } = run;
  const { limit, settings, signal } = scan.source;
  if (saved.rows > (limit ?? Infinity))
    throw refusal(run, changed, "Those past --limit would be lost. Leave out --limit");
  // A batch line may set its own limit, so only a record's is sure to be the flag's.
  const { prompt, defaults } = settings;
  const newLimit = flags.update || prompt === undefined ? Infinity : Number(defaults.max_tokens ?? Infinity);
  function check(result: RowResult): void {
    signal.throwIfAborted();
    if (!result.stamp && replyOf(result) && changed.length > 0) {
      const fix = "Release 1 made them, and kept no record of their requests. Run once without the change";
      throw refusal(run, changed, fix);
    }
    if ((result.stamp?.maxTokens ?? 0) > newLimit)
      throw refusal(run, changed, "--retry-failed takes only a higher one. Raise it");
  }
  return reusableResults(saved, scan.plan, dirname(destination.progress), check);
}

/** Any rewriting of the progress file is one step, so a refusal or a kill loses no row. */
async function resume(run: Run, earlier: Identity, identity: Identity, ofBackend: Identity): Promise<void> {
  const { scan, destination, backend, flags } = run;
  const { signal, meter } = scan.source;
  const path = destination.progress;
  await using saved = await ProgressFile.open(path, await ProgressFile.rowsIn(path));
  const isOfEarlierRelease = saved.outputs === undefined;
  const differences = changesBetween(earlier, identity);
  // Those releases guessed an encoding, which must now be named. Only the rows that it reads differently run again.
  const changed = differences.filter((name) => name !== "--encoding" || !isOfEarlierRelease);
  const encodingChanged = changed.length < differences.length;

  if (!changed.includes(THE_MODEL) && (await backend.hasOtherWeights?.(saved))) changed.push(THE_MODEL);
  if (changed.some((name) => name in ofBackend)) throw refusal(run, changed, howToUndo(changed, run));
  const isRetry = flags.retryFailed && changed.join() === "--max-tokens";
  if (changed.length > 0 && !flags.update && !isRetry)
    throw refusal(run, changed, `${ADD_UPDATE}. Or undo that`);
  const outputs = saved.outputs
    ? await checkOutput(destination, saved.outputs)
    : await adoptEarlierOutput(run, saved);

  let stale = 0;
  const review = { plan: scan.plan, repeats: scan.repeats, progress: saved, signal, encodingChanged };
  if (changed.length === 0) for await (const _ of staleRows(review)) stale++;
  if (stale > 0 && !isOfEarlierRelease && !flags.update) throw refusal(run, changed, ADD_UPDATE);

  // A batch that a server still runs is worth collecting, unless the user has changed its requests.
  const note = changed.length === 0 ? saved.note : undefined;
  if (differences.length > 0 || stale > 0)
    await ProgressFile.create(path, identity, {
      outputs,
      note,
      results: updated(saved, changed, run),
      signal,
    });
  else if (isOfEarlierRelease)
    await ProgressFile.create(path, identity, { outputs, note, results: saved.entries(), signal });
  if (stale > 0) {
    const what = `The input is now read differently for ${rowCount(stale)} that an earlier run saved`;
    meter.say(`${what}. Those with another prompt run again.`);
  }
}

/** A blank progress file is simply replaced. It may be that of a --restart, which knew the file at the output's name. */
async function start({ destination, flags }: Run, identity: Identity): Promise<void> {
  const { progress: path, output } = destination;
  await using blank = !flags.restart && existsSync(path) ? await ProgressFile.open(path, 0) : undefined;
  const outputs = await (flags.restart
    ? destination.file.digests()
    : checkOutput(destination, blank?.outputs ?? []));
  await ProgressFile.create(path, identity, { outputs, like: output });
}

export async function openProgress(run: Run): Promise<ProgressFile> {
  const { scan, destination, backend, earlier } = run;
  // This comes first, so that --update discards no rows for questions that would not run.
  const ofBackend = await backend.prepare(scan.source);
  const identity = identityOf(scan, ofBackend);
  await (earlier ? resume(run, earlier, identity, ofBackend) : start(run, identity));
  return ProgressFile.open(destination.progress, scan.total);
}

/** Makes failed rows pending again: all with --retry-failed, and with --truncate those that were too long. */
export async function forgetFailures(progress: ProgressFile, { scan, flags }: Run): Promise<void> {
  if (!flags.retryFailed && !scan.source.settings.truncate) return;
  for await (const { row, result } of progress.entries("failed"))
    if (flags.retryFailed || isTooLong(result) || errorOf(result)?.code === "row_too_large")
      progress.forget(row);
}
