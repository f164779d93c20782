// `plateau batch` from start to end: the first pass, the rows still pending, and the output.
import { dirname } from "node:path";
import { settle } from "../../batch/answers.js";
import { saveRejected } from "../../batch/first-pass.js";
import type { AnswerFlags } from "../../batch/output/answer-columns.js";
import type { Identity, ProgressFile } from "../../batch/progress-file.js";
import { copyToRepeats } from "../../batch/repeats.js";
import { errorCode, messageOf } from "../../protocol/errors.js";
import { type Backend, rowsLeft, type Work } from "./backend.js";
import { claimDestination, scratchDestination } from "./destination.js";
import { earlierIdentity, wasSampledByDefault } from "./identity.js";
import { count, rowCount } from "./meter.js";
import { checkFits, layoutOf, Output } from "./output.js";
import { writeOutput } from "./output-file.js";
import { printPreview } from "./preview.js";
import { forgetFailures, openProgress, type ResumeFlags } from "./resume.js";
import { detailsOf, totalsOf } from "./summary.js";
import { type Source, Survey } from "./survey.js";
import { addAdvice } from "./too-long.js";

export interface Target {
  /** With none, the prompts and answers are printed. */
  output: string | undefined;
  answers: AnswerFlags;
  backend: Backend;
  flags: ResumeFlags & { temperature?: number };
}

function howToGoOn({ rows, pending }: ProgressFile, cause: string): string {
  return `${cause} ${count(rows - pending)} of ${rowCount(rows)} are saved. Run the same command to go on.`;
}

/** A run that was begun on an earlier default keeps it, so that its rows are not part sampled and part greedy. */
function keepingSampling(source: Source, earlier: Identity | undefined, { flags, answers }: Target): Source {
  if (!earlier || !wasSampledByDefault(earlier) || flags.temperature !== undefined || answers.choices)
    return source;
  source.meter.say(
    "An earlier release began this run, and sampled its rows at temperature 1. The rest are sampled too. " +
      "For greedy answers, which are now the default, add --restart.",
  );
  const { temperature: _, ...defaults } = source.settings.defaults;
  return { ...source, settings: { ...source.settings, defaults } };
}

/** Returns how many rows failed. */
export async function runBatch(source: Source, target: Target): Promise<number> {
  const { output: name, answers, backend, flags } = target;
  const { meter, signal } = source;
  const startedAt = performance.now();
  const isPreview = name === undefined;
  const layout = layoutOf(name ?? "", { ...answers, columns: answers.columns || isPreview });
  await using destination = await (isPreview
    ? scratchDestination()
    : claimDestination(source.inputs, name, flags.restart));
  const keep = isPreview ? "prompt" : layout.format === "results" ? "nothing" : "cells";
  const earlier = flags.restart ? undefined : await earlierIdentity(destination.progress);
  await using survey = await Survey.of(
    keepingSampling(source, earlier, target),
    dirname(destination.output),
    keep,
  );
  survey.sayHowManyMoreAreBad();
  checkFits(layout, survey);

  const run = { survey, layout, destination, backend, flags, earlier };
  await using progress = await openProgress(run);
  try {
    const { rows, repeats } = survey;
    await forgetFailures(progress, run);
    const pendingRepeats = await copyToRepeats(repeats, progress, signal);
    const saved = survey.total - progress.pending;
    await saveRejected(rows, progress);
    const save: Work["save"] = (row, result) =>
      progress.save(row.index, addAdvice(settle(row, result), source.settings));
    const work = { rows, repeats, pendingRepeats, progress, save, destination, meter, signal };
    if (saved > 0)
      meter.say(
        `${count(saved)} of ${rowCount(survey.total)} are saved already. ${rowCount(rowsLeft(work))} to run.`,
      );
    if (rowsLeft(work) > 0) await backend.run(work);
    if (rowsLeft(work) > 0) throw new Error("The engine stopped.");
    await copyToRepeats(repeats, progress, signal);
    await progress.sync();

    const output = await Output.of(layout, survey, progress);
    await (isPreview
      ? printPreview(output, survey)
      : writeOutput(destination, progress, await output.content(), signal));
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
