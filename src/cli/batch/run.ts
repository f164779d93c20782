// `plateau batch` from start to end: the first pass, the rows still pending, and the output.
import { dirname } from "node:path";
import { settle } from "../../batch/answers.js";
import { readyRows } from "../../batch/driver.js";
import { writeReport } from "../../batch/labels/report/report-file.js";
import type { ProgressFile } from "../../batch/progress-file.js";
import { copyToRepeats } from "../../batch/repeats.js";
import { count, rowCount } from "../../batch/table/wording.js";
import { errorCode, messageOf } from "../../protocol/errors.js";
import { isS3 } from "../../store/s3/address.js";
import { type Backend, rowsLeft, type Work } from "./backend.js";
import { claimDestination, scratchDestination } from "./destination.js";
import { methodFor } from "./earlier-method.js";
import type { BatchFlags } from "./flag-values.js";
import { earlierIdentity } from "./identity.js";
import { InputScan, type Source } from "./input-scan.js";
import { checkFits, layoutOf, Output } from "./output.js";
import { saveProgress, writeOutput } from "./output-file.js";
import { printPreview } from "./preview.js";
import { forgetFailures, openProgress } from "./resume.js";
import { claimS3Destination } from "./s3-destination.js";
import type { Settings } from "./settings.js";
import { detailsOf, reportOf, totalsOf } from "./summary.js";
import { addAdvice } from "./too-long.js";

function howToGoOn({ rows, pending }: ProgressFile, cause: string, isOnlyHere = false): string {
  const where = isOnlyHere ? " on this machine" : "";
  return `${cause} ${count(rows - pending)} of ${rowCount(rows)} are saved${where}. Run the same command to go on.`;
}

/** Returns how many rows failed. With no output named, the prompts and answers are printed. */
export async function runBatch(
  source: Source,
  wanted: Settings,
  backend: Backend,
  flags: BatchFlags,
): Promise<number> {
  const { output: name } = flags;
  const { meter } = source;
  const startedAt = performance.now();
  const isPreview = name === undefined;
  const read = [...source.inputs, flags.questions, flags.examples].filter((path) => path !== undefined);
  await using destination = await (isPreview
    ? scratchDestination()
    : (isS3(name) ? claimS3Destination : claimDestination)(read, name, flags.restart, source.signal));
  const { copy } = destination;
  const signal = copy ? AbortSignal.any([source.signal, copy.overtaken]) : source.signal;
  const earlier = flags.restart ? undefined : await earlierIdentity(destination.progress);
  const { settings, answers } = methodFor(earlier, wanted, flags, meter);
  const layout = layoutOf(name ?? "", { ...answers, columns: answers.columns || isPreview });
  const keep = isPreview ? "prompt" : layout.format === "results" ? "nothing" : "cells";
  await using scan = await InputScan.of({ ...source, settings }, dirname(destination.output), keep);
  scan.sayHowManyMoreAreBad();
  checkFits(layout, scan);

  const run = { scan, layout, destination, backend, flags, earlier };
  await using progress = await openProgress(run);
  try {
    await copy?.start((line) => meter.say(line));
    const { plan, repeats } = scan;
    await forgetFailures(progress, run);
    const unplanned = await copyToRepeats(repeats, progress, signal);
    const saved = scan.total - progress.pending;
    // Rejected rows sort first, so they all have their results by the first ready row, and need no model.
    await readyRows({ plan, progress, signal }).next();
    const save: Work["save"] = (row, result) =>
      progress.save(row.index, addAdvice(settle(row, result), settings));
    const work = { plan, unplanned, progress, save, destination, meter, signal };
    if (saved > 0)
      meter.say(
        `${count(saved)} of ${rowCount(scan.total)} are saved already. ${rowCount(rowsLeft(work))} to run.`,
      );
    if (rowsLeft(work) > 0) {
      await using runner = await backend.open(scan.source);
      await runner.run(work);
    }
    await copyToRepeats(repeats, progress, signal);
    await saveProgress(destination, progress);

    const output = await Output.of(layout, scan, progress);
    await (isPreview
      ? printPreview(output, scan)
      : writeOutput(destination, progress, await output.content(), signal));
    if (flags.report) await writeReport(flags.report, reportOf(output, scan, progress), destination.output);
    meter.say(totalsOf(progress, name, performance.now() - startedAt));
    for (const line of detailsOf(output, scan)) meter.say(line);
    if (flags.report) meter.say(`Wrote the report to ${flags.report}.`);
    return progress.tally.failed;
  } catch (error) {
    copy?.overtaken.throwIfAborted();
    await saveProgress(destination, progress).catch(() => {});
    const reason =
      errorCode(error) === "ENOSPC" ? "The disk is full." : messageOf(error).replace(/\.?$/, ".");
    const cause = signal.aborted ? "Stopped." : reason;
    throw new Error(isPreview ? cause : howToGoOn(progress, cause, copy?.isBehind));
  }
}
