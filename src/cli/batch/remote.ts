// Runs rows on a server's fleet, as hosted batches. The progress file notes the upload, so a later run finds its batch.
import { openAsBlob } from "node:fs";
import { rm } from "node:fs/promises";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { settle } from "../../batch/answers.js";
import { readRows } from "../../batch/first-pass.js";
import { replaceFile } from "../../batch/line-file.js";
import { splitLines } from "../../batch/lines.js";
import { isRejected, type RowResult } from "../../batch/row.js";
import { Connection, type Page, paginate, withRetries } from "../../client/connection.js";
import { checkServerUrl, explain } from "../../client/server-url.js";
import type { BatchObject } from "../../hosted/batch-record.js";
import { PlateauError } from "../../protocol/errors.js";
import { isFinal } from "../../protocol/job.js";
import { stringifyJson } from "../../protocol/json.js";
import { type Backend, readingOf, rowsLeft, type Work } from "./backend.js";
import type { Meter } from "./meter.js";

/** Within a server's default limits. A larger file goes as several batches, one after another. */
const MAX_ROWS = 1_000_000;
const MAX_BYTES = 1e9;
const POLL_MS = 500;
const CANCEL_DEADLINE_MS = 3000;
const MAX_OUTAGE_MS = 10 * 60_000;
const EVERY_SECOND = { retries: Number.POSITIVE_INFINITY, minTimeout: 1000, factor: 1 };

interface Upload {
  input_file_id: string;
  endpoint: string;
}

/** The work, and the server that does it. */
type Run = Work & { server: Connection };

/** Retries through an outage. An address that has never answered is more likely wrong than down, so it gets one try. */
function retrying<T>(
  { server, meter, signal }: Pick<Run, "server" | "meter" | "signal">,
  action: () => Promise<T>,
) {
  let outageStart: number | undefined;
  function onRetry(error: Error): void {
    if (!server.hasAnswered) throw error;
    if (outageStart === undefined) meter.say(`${explain(server, error)} Trying again.`);
    outageStart ??= Date.now();
    if (Date.now() - outageStart > MAX_OUTAGE_MS) throw error;
  }
  return withRetries(action, { ...EVERY_SECOND, statuses: [429, 500, 502, 503, 504], signal, onRetry });
}

/** A batch has one endpoint, so this takes the pending rows that share the first one's. */
async function upload(run: Run): Promise<Upload> {
  const { server, rows, progress, uploadPath, signal } = run;
  let endpoint = "";
  async function* lines() {
    let count = 0;
    let bytes = 0;
    for await (const row of readRows(rows)) {
      signal.throwIfAborted();
      if (isRejected(row) || progress.stateOf(row.index) !== "pending") continue;
      endpoint ||= row.request.url;
      if (row.request.url !== endpoint) continue;
      // The id carries all that is needed to check the result and put it in its place.
      const custom_id = JSON.stringify([row.index, row.line, row.custom_id, row.stamp]);
      const line = stringifyJson({ custom_id, method: "POST", ...row.request });
      yield line;
      bytes += Buffer.byteLength(line);
      if (++count === MAX_ROWS || bytes > MAX_BYTES) return;
    }
  }
  await replaceFile(uploadPath, lines());
  try {
    const form = new FormData();
    form.set("purpose", "batch");
    form.set("file", await openAsBlob(uploadPath), "rows.jsonl");
    const { id } = await retrying(run, () =>
      server.json<{ id: string }>("POST", "/files", { signal, body: form }),
    );
    return { input_file_id: id, endpoint };
  } finally {
    await rm(uploadPath, { force: true });
  }
}

/** Searches before it creates, as an earlier try may have created the batch and lost the response. */
async function findOrCreateBatch({ server, signal }: Run, file: Upload): Promise<BatchObject> {
  const batches = paginate((query) => server.json<Page<BatchObject>>("GET", `/batches${query}`, { signal }));
  for await (const batch of batches) if (batch.input_file_id === file.input_file_id) return batch;
  return server.json("POST", "/batches", { signal, body: { ...file, completion_window: "30d" } });
}

async function follow(run: Run, id: string): Promise<BatchObject> {
  const { server, meter, signal } = run;
  const before = readingOf(run);
  try {
    for (; ; await sleep(POLL_MS, null, { signal })) {
      const batch = await retrying(run, () => server.json<BatchObject>("GET", `/batches/${id}`, { signal }));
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
      const deadline = AbortSignal.timeout(CANCEL_DEADLINE_MS);
      await server.send("POST", `/batches/${id}/cancel`, { signal: deadline }).then(
        () => meter.say(`Cancelled ${id}. The server keeps its finished rows for the next run.`),
        () => meter.say(`${id} was not cancelled. The next run picks it up.`),
      );
    }
  }
}

/** Rows that never ran stay pending. */
async function download({ server, progress, signal }: Run, id: string): Promise<void> {
  const { body } = await server.send("GET", `/batches/${id}/results`, { signal });
  for await (const { text } of splitLines(Readable.fromWeb(body as ReadableStream))) {
    const result: RowResult = JSON.parse(text);
    const [index, line, custom_id, stamp] = JSON.parse(result.custom_id ?? "[]");
    const isNew = result.response && index < progress.rows && progress.stateOf(index) === "pending";
    if (isNew)
      progress.save(index, settle({ index, line, custom_id, stamp }, { ...result, custom_id, line }));
  }
}

async function collect(run: Run, file: Upload): Promise<BatchObject> {
  const { id } = await retrying(run, () => findOrCreateBatch(run, file));
  run.meter.say(`The server runs the rows as ${id}.`);
  const batch = await follow(run, id);
  await retrying(run, () => download(run, id));
  return batch;
}

async function runRows(run: Run): Promise<void> {
  const { progress, meter } = run;
  if (progress.note) {
    await collect(run, progress.note as Upload).catch((error) => {
      if (!(error instanceof PlateauError) || error.status !== 404) throw error;
      meter.say("The server no longer has the last run's batch, so its rows are sent again.");
    });
    progress.saveNote(null);
  }
  while (rowsLeft(run) > 0) {
    const pending = progress.pending;
    const file = await upload(run);
    progress.saveNote(file);
    await progress.sync();
    const { id, status, errors } = await collect(run, file);
    progress.saveNote(null);
    if (status !== "completed")
      throw new Error(`${id} ended as ${status}. ${errors?.data[0]?.message ?? ""}`.trim());
    if (progress.pending === pending)
      throw new Error(`The server could not read the rows. See the errors of ${id}.`);
  }
}

export function remoteBackend(
  url: string,
  apiKey: string | undefined,
  model: string | undefined,
  meter: Meter,
): Backend {
  const server = new Connection({ baseUrl: checkServerUrl(url), apiKey, redirect: "error" });
  const fail = (error: Error) => Promise.reject(new Error(explain(server, error)));
  return {
    // A server's weights cannot be seen from here, so only the model's name is compared on resuming.
    async identity(signal) {
      const listModels = () => server.json<Page<{ id: string }>>("GET", "/models", { signal });
      const { data } = await retrying({ server, meter, signal }, listModels).catch(fail);
      const names = data.map(({ id }) => id);
      if (model !== undefined && !names.includes(model)) {
        throw new Error(`The server has no model named "${model}". It has: ${names.join(", ") || "none"}.`);
      }
      return { "the model": model ?? names };
    },
    run: (work) => runRows({ ...work, server }).catch(fail),
  };
}
