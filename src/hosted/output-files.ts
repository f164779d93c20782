// A finished batch's two files: the rows that were answered, and the rest. Each is in the input's order.
import { splitLines } from "../batch/lines.js";
import { outlineOf } from "../batch/outline.js";
import { RANGE_BYTES } from "../protocol/process-plan.js";
import type { Range } from "../store/file-store.js";
import type { BatchRecord } from "./batch-record.js";
import type { HostedContext } from "./context.js";
import { contentKey, type FileRecord } from "./files.js";
import { writeOnce } from "./record-store.js";
import { notFound } from "./records.js";
import type { ResultLog } from "./result-log.js";

type Context = Pick<HostedContext, "store" | "files">;

/** No row of `log` is pending, so whichever replica writes a file first writes the same bytes. */
export async function writeOutputFiles(
  { store, files }: Context,
  batch: BatchRecord,
  log: ResultLog,
  signal: AbortSignal,
): Promise<void> {
  const { owner, outputKeptMs } = batch;
  const outputs = [
    { id: batch.outputFileId, state: "completed", name: "output" },
    { id: batch.errorFileId, state: "failed", name: "error" },
  ] as const;
  for (const { id, state, name } of outputs) {
    if (log.tally[state] === 0 || (await files.read(id))) continue;
    await writeOnce(store, contentKey(id), log.resultBlocks(state), signal);
    const bytes = await store.size(contentKey(id));
    if (bytes === undefined)
      throw new Error(`Its ${name} file has gone from the store, and is written again.`);
    const createdAt = Date.now();
    const times = { createdAt, eraseAt: outputKeptMs && createdAt + outputKeptMs };
    const filename = `${batch.id}_${name}.jsonl`;
    await files.save({ id, owner, revision: 0, ...times, filename, purpose: "batch_output", bytes });
  }
}

/** A short row comes with its text. A long one is read from the store when its turn comes. */
type OutputRow = { line: number; content: string | AsyncIterable<Buffer> };

async function* rowsOf({ store, files }: Context, file: FileRecord): AsyncGenerator<OutputRow> {
  async function* blocksOf(range: Range): AsyncGenerator<Buffer> {
    const blocks = await store.read(contentKey(file.id), range);
    if (!blocks) throw notFound("file", file.id);
    yield* blocks;
  }
  let start = 0;
  for await (const { text, bytes } of splitLines(await files.open(file), RANGE_BYTES)) {
    const outline = text || (await outlineOf(blocksOf({ start, end: start + bytes })));
    const content = text ? `${text}\n` : blocksOf({ start, end: start + bytes + 1 });
    yield { line: JSON.parse(outline).line, content };
    start += bytes + 1;
  }
}

async function* merge(answered: AsyncGenerator<OutputRow>, failed: AsyncGenerator<OutputRow>) {
  try {
    let failure = await failed.next();
    for await (const row of answered) {
      for (; !failure.done && failure.value.line < row.line; failure = await failed.next())
        yield failure.value;
      yield row;
    }
    for (; !failure.done; failure = await failed.next()) yield failure.value;
  } finally {
    await failed.return(undefined);
  }
}

/** Both files as one, in the input's order. Throws a 404 if one has been deleted. */
export async function* mergeOutputFiles(
  context: Context,
  batch: BatchRecord,
): AsyncGenerator<string | Buffer> {
  const { files } = context;
  const find = (id: string, rows = 0) => (rows === 0 ? undefined : files.find(batch.owner, id));
  const answered = await find(batch.outputFileId, batch.tally?.completed);
  const failed = await find(batch.errorFileId, batch.tally?.failed);
  if (!answered || !failed) {
    for (const file of [answered, failed]) if (file) yield* await files.open(file);
    return;
  }
  let gathered = "";
  for await (const { content } of merge(rowsOf(context, answered), rowsOf(context, failed))) {
    const isShort = typeof content === "string";
    if (isShort) gathered += content;
    if (isShort && gathered.length < RANGE_BYTES) continue;
    yield gathered;
    gathered = "";
    if (!isShort) yield* content;
  }
  yield gathered;
}
