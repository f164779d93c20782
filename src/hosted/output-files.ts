// A finished batch's two files: the rows that were answered, and the rest. Each is in the input's order.
import { type FileHandle, open } from "node:fs/promises";
import { replaceFile } from "../batch/line-file.js";
import { copyLines, type FileRange } from "../batch/lines.js";
import { outlinedLines } from "../batch/outline.js";
import type { ProgressFile } from "../batch/progress-file.js";
import type { BatchRecord } from "./batch-record.js";
import type { Files } from "./files.js";

export async function writeOutputFiles(
  files: Files,
  batch: BatchRecord,
  progress: ProgressFile,
): Promise<void> {
  const outputs = [
    { id: batch.outputFileId, state: "completed", name: "output" },
    { id: batch.errorFileId, state: "failed", name: "error" },
  ] as const;
  for (const { id, state, name } of outputs) {
    if (progress.tally[state] === 0 || (await files.read(id))) continue;
    await files.create(id, async () => {
      const bytes = await replaceFile(files.contentPath(id), progress.resultBlocks(state));
      const times = { createdAt: Date.now(), eraseAt: Date.now() + batch.outputKeptMs };
      const filename = `${batch.id}_${name}.jsonl`;
      return { id, owner: batch.owner, ...times, filename, purpose: "batch_output", bytes };
    });
  }
}

type PlacedRow = FileRange & { line: number };

/** Throws a 404 if the file has been deleted. A batch with no such rows has no such file. */
async function openOutput(files: Files, { owner }: BatchRecord, id: string, rows = 0) {
  return rows === 0 ? undefined : open(files.contentPath((await files.find(owner, id)).id));
}

async function* rowsOf(file: FileHandle | undefined): AsyncGenerator<PlacedRow> {
  if (!file) return;
  for await (const { text, start, end } of outlinedLines(file)) {
    yield { descriptor: file.fd, start, end, line: JSON.parse(text).line };
  }
}

async function* merge(answered: AsyncGenerator<PlacedRow>, failed: AsyncGenerator<PlacedRow>) {
  let failure = await failed.next();
  for await (const row of answered) {
    for (; !failure.done && failure.value.line < row.line; failure = await failed.next()) yield failure.value;
    yield row;
  }
  for (; !failure.done; failure = await failed.next()) yield failure.value;
}

/** Both files as one, in the input's order. */
export async function* mergeOutputFiles(files: Files, batch: BatchRecord): AsyncGenerator<Buffer> {
  await using answered = await openOutput(files, batch, batch.outputFileId, batch.tally?.completed);
  await using failed = await openOutput(files, batch, batch.errorFileId, batch.tally?.failed);
  yield* copyLines(merge(rowsOf(answered), rowsOf(failed)));
}
