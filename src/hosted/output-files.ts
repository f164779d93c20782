// A finished batch's two files: the rows that were answered, and the rest. Each is in the input's order.
import { LineFile, replaceFile } from "../batch/line-file.js";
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
      const bytes = await replaceFile(files.contentPath(id), progress.results(state));
      const times = { createdAt: Date.now(), eraseAt: Date.now() + batch.outputKeptMs };
      const filename = `${batch.id}_${name}.jsonl`;
      return { id, owner: batch.owner, ...times, filename, purpose: "batch_output", bytes };
    });
  }
}

async function* rowsOf(files: Files, id: string): AsyncGenerator<{ text: string; line: number }> {
  await using file = await LineFile.open(files.contentPath(id));
  for await (const text of file.lines()) yield { text, line: JSON.parse(text).line };
}

async function* nothing(): AsyncGenerator<never> {}

/** Both files as one, in the input's order. Throws a 404 if either has been deleted. */
export async function mergeOutputFiles(files: Files, batch: BatchRecord): Promise<AsyncGenerator<string>> {
  const open = async (id: string, rows = 0) =>
    rows === 0 ? nothing() : rowsOf(files, (await files.find(batch.owner, id)).id);
  const answered = await open(batch.outputFileId, batch.tally?.completed);
  const failed = await open(batch.errorFileId, batch.tally?.failed);
  return (async function* () {
    try {
      let failure = await failed.next();
      for await (const { text, line } of answered) {
        for (; !failure.done && failure.value.line < line; failure = await failed.next())
          yield failure.value.text;
        yield text;
      }
      for (; !failure.done; failure = await failed.next()) yield failure.value.text;
    } finally {
      await failed.return(undefined);
    }
  })();
}
