// Runs rows on a server's fleet, as hosted batches. The progress file notes the upload, so a later run finds its batch.
import { openAsBlob } from "node:fs";
import { rm } from "node:fs/promises";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { readRows } from "../../batch/first-pass.js";
import { replaceFile } from "../../batch/line-file.js";
import { splitLines } from "../../batch/lines.js";
import { isRejected, type RowResult } from "../../batch/row.js";
import { type BatchObject, isFinal } from "../../hosted/batch-record.js";
import { PlateauError } from "../../protocol/errors.js";
import { type Backend, readingOf, type Work } from "./backend.js";
import type { Meter } from "./meter.js";
import { type ServerAddress, ServerClient } from "./server-client.js";

/** Within a server's default limits. A larger file goes as several batches, one after another. */
const MOST_ROWS = 1_000_000;
const MOST_BYTES = 1e9;
const POLL_MS = 500;
const CANCEL_DEADLINE_MS = 3000;

interface Upload {
  input_file_id: string;
  endpoint: string;
}

interface List<Item> {
  data: Item[];
  last_id: string | null;
  has_more: boolean;
}

/** A batch has one endpoint, so this takes the pending rows that share the first one's. */
async function upload(server: ServerClient, { rows, progress, uploadPath, signal }: Work): Promise<Upload> {
  let endpoint = "";
  async function* lines() {
    let [count, bytes] = [0, 0];
    for await (const row of readRows(rows)) {
      signal.throwIfAborted();
      if (isRejected(row) || progress.stateOf(row.index) !== "pending") continue;
      endpoint ||= row.request.url;
      if (row.request.url !== endpoint) continue;
      // The id carries all that is needed to put the result in its place.
      const custom_id = JSON.stringify([row.index, row.line, row.custom_id]);
      const line = JSON.stringify({ custom_id, method: "POST", ...row.request });
      yield line;
      bytes += Buffer.byteLength(line);
      if (++count === MOST_ROWS || bytes > MOST_BYTES) return;
    }
  }
  await replaceFile(uploadPath, lines());
  try {
    const form = new FormData();
    form.set("purpose", "batch");
    form.set("file", await openAsBlob(uploadPath), "rows.jsonl");
    const { id } = await server.patiently(signal, () =>
      server.json<{ id: string }>("POST", "/files", signal, form),
    );
    return { input_file_id: id, endpoint };
  } finally {
    await rm(uploadPath, { force: true });
  }
}

/** Looks first, since an earlier try may have made the batch and never heard so. */
async function batchOf(server: ServerClient, file: Upload, signal: AbortSignal): Promise<BatchObject> {
  for (let after = ""; ; ) {
    const page = await server.json<List<BatchObject>>("GET", `/batches?limit=100${after}`, signal);
    const found = page.data.find((batch) => batch.input_file_id === file.input_file_id);
    if (found) return found;
    if (!page.has_more) return server.json("POST", "/batches", signal, { ...file, completion_window: "30d" });
    after = `&after=${page.last_id}`;
  }
}

async function follow(
  server: ServerClient,
  id: string,
  { progress, meter, signal }: Work,
): Promise<BatchObject> {
  const before = readingOf(progress);
  try {
    for (; ; await sleep(POLL_MS, null, { signal })) {
      const batch = await server.patiently(signal, () =>
        server.json<BatchObject>("GET", `/batches/${id}`, signal),
      );
      if (isFinal(batch.status)) return batch;
      const { request_counts: counts, usage } = batch;
      meter.show({
        rows: before.rows,
        done: before.done + counts.completed + counts.failed,
        failed: before.failed + counts.failed,
        tokens: before.tokens + usage.total_tokens - usage.input_tokens_details.cached_tokens,
      });
    }
  } finally {
    if (signal.aborted) {
      await server.send("POST", `/batches/${id}/cancel`, AbortSignal.timeout(CANCEL_DEADLINE_MS)).then(
        () => meter.say(`Cancelled ${id}. The server keeps its finished rows for the next run.`),
        () => meter.say(`${id} was not cancelled. The next run picks it up.`),
      );
    }
  }
}

/** Rows that never ran stay pending. */
async function download(server: ServerClient, id: string, { progress, signal }: Work): Promise<void> {
  const { body } = await server.send("GET", `/batches/${id}/results`, signal);
  for await (const { text } of splitLines(Readable.fromWeb(body as ReadableStream))) {
    const result: RowResult = JSON.parse(text);
    const [index, line, custom_id] = JSON.parse(result.custom_id ?? "[]");
    const isNew = result.response && index !== undefined && progress.stateOf(index) === "pending";
    if (isNew) progress.save(index, { ...result, custom_id, line });
  }
}

async function collect(server: ServerClient, file: Upload, work: Work): Promise<BatchObject> {
  const { signal, meter } = work;
  const { id } = await server.patiently(signal, () => batchOf(server, file, signal));
  meter.say(`The server runs the rows as ${id}.`);
  const batch = await follow(server, id, work);
  await server.patiently(signal, () => download(server, id, work));
  return batch;
}

async function runRows(server: ServerClient, work: Work): Promise<void> {
  const { progress, meter } = work;
  if (progress.note) {
    await collect(server, progress.note as Upload, work).catch((error) => {
      if (!(error instanceof PlateauError) || error.status !== 404) throw error;
      meter.say("The server no longer has the last run's batch, so its rows are sent again.");
    });
    progress.saveNote(null);
  }
  while (progress.pending > 0) {
    const pending = progress.pending;
    const file = await upload(server, work);
    progress.saveNote(file);
    await progress.sync();
    const { id, status, errors } = await collect(server, file, work);
    progress.saveNote(null);
    if (status !== "completed")
      throw new Error(`${id} ended as ${status}. ${errors?.data[0]?.message ?? ""}`.trim());
    if (progress.pending === pending)
      throw new Error(`The server could not read the rows. See the errors of ${id}.`);
  }
}

export function remoteBackend(address: ServerAddress, model: string | undefined, meter: Meter): Backend {
  const server = new ServerClient(address, (line) => meter.say(line));
  return {
    // A server's weights cannot be seen from here, and their name stands for them.
    async identity(signal) {
      const { data } = await server.patiently(signal, () =>
        server.json<List<{ id: string }>>("GET", "/models", signal),
      );
      const names = data.map(({ id }) => id);
      if (model !== undefined && !names.includes(model)) {
        throw new Error(`The server has no model named "${model}". It has: ${names.join(", ") || "none"}.`);
      }
      return { "the model": model ?? names };
    },
    run: (work) => runRows(server, work),
  };
}
