// `plateau batch` from start to end: the first pass, the rows still pending, and the output.
import { tmpdir } from "node:os";
import { dirname } from "node:path";
import { saveRejected } from "../../batch/first-pass.js";
import { openInput, type RowSettings } from "../../batch/input/input.js";
import { TextFile } from "../../batch/input/text-file.js";
import { LineFile, replaceFile } from "../../batch/line-file.js";
import type { ProgressFile } from "../../batch/progress-file.js";
import type { EngineOptions } from "../../plan/options.js";
import { errorCode, messageOf, PlateauError } from "../../protocol/errors.js";
import type { Limits } from "../../protocol/limits.js";
import type { Backend } from "./backend.js";
import { claimDestination } from "./destination.js";
import { countTokens } from "./dry-run.js";
import { identityOfRows, openProgress } from "./identity.js";
import { count, formatTime, type Meter, rowCount } from "./meter.js";
import { BadLines, survey } from "./survey.js";
import { delimiterFor, tableLines } from "./table-output.js";

export interface Source {
  input: string;
  encoding?: string;
  settings: RowSettings;
  limits: Limits;
  meter: Meter;
  signal: AbortSignal;
}

export interface Target {
  output: string;
  backend: Backend;
  restart: boolean;
  retryFailed: boolean;
}

/** Puts the file's name before a fault of the file as a whole. */
async function reading<T>(path: string, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (error) {
    throw error instanceof PlateauError ? new Error(`${path}: ${error.message}`) : error;
  }
}

async function readInput(
  source: Source,
  file: TextFile,
  scratchFolder: string,
  rows: LineFile,
  cells?: LineFile,
) {
  const { input, settings, limits, meter, signal } = source;
  const badLines = new BadLines(meter, input);
  return reading(input, async () => {
    if (file.notice) meter.say(`${input}: ${file.notice}`);
    const opened = await openInput(file, settings, limits);
    if (opened.notice) meter.say(`${input}: ${opened.notice}`);
    const total = await survey(opened, { rows, cells, badLines, limits, scratchFolder, signal });
    const emptyFields = opened.emptyFieldNotice?.();
    if (emptyFields) meter.say(`${input}: ${emptyFields}`);
    return { total, badLines, columns: opened.columns };
  });
}

/** Returns the report, and how many rows would fail. Tokens are counted only where the model is at hand. */
export async function dryRun(
  source: Source,
  engine?: EngineOptions,
): Promise<{ report: string; failed: number }> {
  await using file = await reading(source.input, () => TextFile.open(source.input, source.encoding));
  await using rows = await LineFile.temporary(tmpdir());
  const { total, badLines } = await readInput(source, file, tmpdir(), rows);
  const tokens = engine && (await countTokens(rows, engine, badLines, source.signal));
  badLines.sayHowManyMore();
  const lines = [`Rows: ${count(total)}`, `Bad rows: ${count(badLines.count)}`];
  if (tokens) {
    const percent = Math.round((100 * tokens.savedTokens) / (tokens.promptTokens || 1));
    lines.push(`Prompt tokens: ${count(tokens.promptTokens)}`);
    lines.push(`Tokens saved by sharing: ${count(tokens.savedTokens)} (${percent}%)`);
  }
  return { report: lines.join("\n"), failed: badLines.count };
}

function summaryOf({ rows, tally }: ProgressFile, output: string, elapsedMs: number): string {
  const failures = tally.failed > 0 ? `${count(tally.failed)} failed` : "none failed";
  const prompts = `${count(tally.promptTokens)} in prompts (${count(tally.cachedTokens)} shared)`;
  const tokens = `Tokens: ${prompts}, ${count(tally.completionTokens)} generated.`;
  return `Wrote ${rowCount(rows)} to ${output} in ${formatTime(elapsedMs)}; ${failures}. ${tokens}`;
}

function howToGoOn({ rows, pending }: ProgressFile, cause: string): string {
  return `${cause} ${count(rows - pending)} of ${rowCount(rows)} are saved. Run the same command to go on.`;
}

/** Returns how many rows failed. */
export async function runBatch(source: Source, target: Target): Promise<number> {
  const { input, meter, signal } = source;
  const startedAt = performance.now();
  await using file = await reading(input, () => TextFile.open(input, source.encoding));
  await using destination = await claimDestination(input, target.output, target.restart);
  const folder = dirname(destination.output);
  const delimiter = delimiterFor(target.output);
  await using rows = await LineFile.temporary(folder);
  await using cells = delimiter ? await LineFile.temporary(folder) : undefined;
  const { total, badLines, columns } = await readInput(source, file, folder, rows, cells);
  badLines.sayHowManyMore();

  const identity = { ...identityOfRows(file, source.settings), ...(await target.backend.identity(signal)) };
  await using progress = await openProgress(destination.progress, identity, total, target.restart);
  try {
    if (target.retryFailed) progress.forgetFailures();
    if (progress.pending < total)
      meter.say(`${count(total - progress.pending)} of ${rowCount(total)} are saved already.`);
    await saveRejected(rows, progress);
    const uploadPath = destination.upload;
    if (progress.pending > 0) await target.backend.run({ rows, progress, uploadPath, meter, signal });
    if (progress.pending > 0) throw new Error("The engine stopped.");
    await progress.sync();
    const byteOrderMark = file.hasByteOrderMark || file.encoding !== "utf-8";
    const table =
      delimiter &&
      cells &&
      tableLines({ columns, delimiter, byteOrderMark }, cells.lines(), progress.results());
    await replaceFile(destination.output, table || progress.results());
  } catch (error) {
    await progress.sync().catch(() => {});
    const cause = errorCode(error) === "ENOSPC" ? "The disk is full." : messageOf(error).replace(/\.?$/, ".");
    throw new Error(howToGoOn(progress, signal.aborted ? "Stopped." : cause));
  }
  meter.say(summaryOf(progress, target.output, performance.now() - startedAt));
  return progress.tally.failed;
}
