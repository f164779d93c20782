// Releases 1 and 2 kept no digest of their output. To see whether one was edited, it is compared with an output that
// is made from the saved rows.
import { constants, copyFile, rm } from "node:fs/promises";
import { dirname, extname } from "node:path";
import { openRecords } from "../../batch/input/input.js";
import { openInputFile } from "../../batch/input/input-file.js";
import { replaceFile } from "../../batch/line-file.js";
import type { ProgressFile } from "../../batch/progress-file.js";
import { textOf } from "../../batch/table/cell.js";
import { errorCode, PlateauError } from "../../protocol/errors.js";
import type { Destination } from "./destination.js";
import type { InputScan, Source } from "./input-scan.js";
import { type Layout, layoutOf, Output } from "./output.js";
import { digestsOf, foreignOutput } from "./output-file.js";

/** Each record's last cells, as one text. */
async function* endsOfRecords(path: string, width: number, { signal, limits }: Source) {
  const options = { signal, scratchFolder: dirname(path), maxUnpackedBytes: Infinity };
  await using file = await openInputFile(path, options);
  const { columns, read } = await openRecords(file, [], limits);
  for await (const { cells } of read()) {
    signal.throwIfAborted();
    yield JSON.stringify(columns.map((_, at) => textOf(cells[at])).slice(-width));
  }
}

/** The output of a trial with --limit has only the first rows. */
async function isStartOf(found: AsyncGenerator<string>, expected: AsyncGenerator<string>): Promise<boolean> {
  let records = 0;
  try {
    for await (const record of found) {
      if (record !== (await expected.next()).value) return false;
      records++;
    }
    return records > 0;
  } catch (error) {
    if (error instanceof PlateauError) return false;
    throw error;
  } finally {
    await expected.return(undefined);
  }
}

async function keepCopy(destination: Destination, { meter }: Source): Promise<void> {
  const { output, name } = destination;
  const extension = extname(output);
  const copy = `${output.slice(0, output.length - extension.length)}.earlier${extension}`;
  await copyFile(output, copy, constants.COPYFILE_EXCL).catch(async (error) => {
    if (errorCode(error) !== "EEXIST") throw error;
    if (String(await digestsOf(copy)) !== String(await digestsOf(output))) throw foreignOutput(destination);
  });
  meter.say(`${name} is from an earlier release. In case it was edited, a copy is kept as ${copy}.`);
}

/** Those releases had no questions. Their --choices had a column of confidences only with --confidence. */
function earlierLayouts(layout: Layout, { name }: Destination): Layout[] {
  if (!layout.labels) return [layout];
  return [{}, { columns: true }, { confidence: true }].map((flags) =>
    layoutOf(name, { choices: true, ...flags }),
  );
}

/**
 * As `checkOutput`. A file with other answers than the saved ones is refused. Its other cells cannot be checked, since the
 * input may have changed, and nor can a workbook's colours and comments. So a file that differs at all is copied.
 */
export async function adoptEarlierOutput(
  { scan, layout, destination }: { scan: InputScan; layout: Layout; destination: Destination },
  saved: ProgressFile,
): Promise<string[]> {
  const { source } = scan;
  const { output: path, scratch } = destination;
  const present = await digestsOf(path);
  if (present.length === 0) return present;
  try {
    for (const candidate of earlierLayouts(layout, destination)) {
      const output = await Output.of(candidate, scan, saved);
      await replaceFile(scratch, await output.content(), { signal: source.signal, like: path });
      if (String(await digestsOf(scratch)) === String(present)) return present;
      const width = candidate.format === "results" ? Infinity : output.answers.all.length;
      if (!(await isStartOf(endsOfRecords(path, width, source), endsOfRecords(scratch, width, source))))
        continue;
      await keepCopy(destination, source);
      return present;
    }
    throw foreignOutput(destination);
  } finally {
    await rm(scratch, { force: true });
  }
}
