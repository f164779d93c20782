// `plateau batch` from start to end: the first pass, the rows still pending, and the output.
import { dirname } from "node:path";
import { saveRejected } from "../../batch/first-pass.js";
import { replaceFile } from "../../batch/line-file.js";
import type { AnswerFlags } from "../../batch/output/answer-columns.js";
import type { ProgressFile } from "../../batch/progress-file.js";
import { copyToRepeats } from "../../batch/repeats.js";
import { errorCode, messageOf } from "../../protocol/errors.js";
import { type Backend, rowsLeft } from "./backend.js";
import { claimDestination, scratchDestination } from "./destination.js";
import { openProgress, type ResumeFlags } from "./identity.js";
import { count, rowCount } from "./meter.js";
import { checkFits, layoutOf, Output } from "./output.js";
import { printPreview } from "./preview.js";
import { detailsOf, totalsOf } from "./summary.js";
import { type Source, Survey } from "./survey.js";

export interface Target {
  /** With none, the prompts and answers are printed. */
  output: string | undefined;
  answers: AnswerFlags;
  backend: Backend;
  flags: ResumeFlags;
}

function howToGoOn({ rows, pending }: ProgressFile, cause: string): string {
  return `${cause} ${count(rows - pending)} of ${rowCount(rows)} are saved. Run the same command to go on.`;
}

/** Returns how many rows failed. */
export async function runBatch(
  source: Source,
  { output: name, answers, backend, flags }: Target,
): Promise<number> {
  const { meter, signal } = source;
  const startedAt = performance.now();
  const isPreview = name === undefined;
  const layout = layoutOf(name ?? "", { ...answers, columns: answers.columns || isPreview });
  await using destination = await (isPreview
    ? scratchDestination()
    : claimDestination(source.inputs, name, flags.restart));
  const keep = isPreview ? "prompt" : layout.format === "results" ? "nothing" : "cells";
  await using survey = await Survey.of(source, dirname(destination.output), keep);
  survey.sayHowManyMoreAreBad();
  checkFits(layout, survey);

  const ofBackend = await backend.identity(signal);
  await using progress = await openProgress(destination.progress, { source, survey, flags, ofBackend });
  try {
    if (flags.retryFailed) progress.forgetFailures();
    const repeats = await copyToRepeats(survey.repeats, progress);
    const saved = survey.total - progress.pending;
    await saveRejected(survey.rows, progress);
    const work = { rows: survey.rows, progress, repeats, uploadPath: destination.upload, meter, signal };
    if (saved > 0)
      meter.say(
        `${count(saved)} of ${rowCount(survey.total)} are saved already. ${rowCount(rowsLeft(work))} to run.`,
      );
    if (rowsLeft(work) > 0) await backend.run(work);
    if (rowsLeft(work) > 0) throw new Error("The engine stopped.");
    await copyToRepeats(survey.repeats, progress);
    await progress.sync();

    const output = await Output.of(layout, survey, progress);
    await (isPreview
      ? printPreview(output, survey)
      : replaceFile(destination.output, await output.content()));
    meter.say(totalsOf(progress, name, performance.now() - startedAt));
    for (const line of detailsOf(output, survey)) meter.say(line);
    return progress.tally.failed;
  } catch (error) {
    await progress.sync().catch(() => {});
    const reason =
      errorCode(error) === "ENOSPC" ? "The disk is full." : messageOf(error).replace(/\.?$/, ".");
    const cause = signal.aborted ? "Stopped." : reason;
    throw new Error(isPreview ? cause : howToGoOn(progress, cause));
  }
}
