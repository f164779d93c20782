// The client of --server: uploads the plan's pending rows, which the API then drives in that order, and saves the results.
// The progress file notes the upload, so a later run finds its batch.
import { openAsBlob } from "node:fs";
import { rm } from "node:fs/promises";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { asRowFault } from "../../batch/documents/document-file.js";
import { readyRows } from "../../batch/driver.js";
import { trialRequest, urlOf } from "../../batch/input/requests.js";
import { replaceFile } from "../../batch/line-file.js";
import { splitLines } from "../../batch/lines.js";
import { isSameRequest } from "../../batch/request-key.js";
import { type ReadyRow, type RowResult, reject, rejectedResult, replyOf } from "../../batch/row.js";
import { rowCount } from "../../batch/table/wording.js";
import { Connection, type Page, paginate, withRetries } from "../../client/connection.js";
import { checkServerUrl, explain } from "../../client/server-url.js";
import type { BatchObject } from "../../hosted/batch-record.js";
import { filesOf } from "../../operations/accept.js";
import { operationOfReply, taskOf } from "../../operations/registry.js";
import { PlateauError } from "../../protocol/errors.js";
import type { ModelInfo } from "../../protocol/fleet.js";
import { isFinal } from "../../protocol/job.js";
import { stringifyJson } from "../../protocol/json.js";
import type { AnyReply } from "../../protocol/reply.js";
import { type Backend, readingOf, rowsLeft, type Work } from "./backend.js";
import { THE_MODEL } from "./identity.js";
import type { Source } from "./input-scan.js";
import { ServerWeights } from "./server-weights.js";

/** Within a server's default limits. A larger file goes as several batches, one after another. */
const MAX_ROWS = 1_000_000;
const MAX_BYTES = 1e9;
const POLL_MS = 500;
const CANCEL_DEADLINE_MS = 3000;
const MAX_OUTAGE_MS = 10 * 60_000;
const EVERY_SECOND = { retries: Number.POSITIVE_INFINITY, minTimeout: 1000, factor: 1 };

const OTHER_WEIGHTS =
  "The model changed on the server. Have it serve only the weights of the saved rows, or add --restart to discard those.";

interface Upload {
  input_file_id: string;
  endpoint: string;
}

/** The work, and the server that does it. */
type Run = Work & Pick<Source, "pages" | "limits"> & { server: Connection; weights: ServerWeights };
type Caller = Pick<Run, "server" | "meter" | "signal">;

/** Retries through an outage. An address that has never answered is more likely wrong than down, so it gets one try. */
function retrying<T>({ server, meter, signal }: Caller, action: () => Promise<T>) {
  let outageStart: number | undefined;
  function onRetry(error: Error): void {
    if (!server.hasAnswered) throw error;
    if (outageStart === undefined) meter.say(`${explain(server, error)} Trying again.`);
    outageStart ??= Date.now();
    if (Date.now() - outageStart > MAX_OUTAGE_MS) throw error;
  }
  return withRetries(action, { ...EVERY_SECOND, statuses: [429, 500, 502, 503, 504], signal, onRetry });
}

function call<T>(caller: Caller, method: string, path: string, body?: object): Promise<T> {
  return retrying(caller, () => caller.server.json<T>(method, path, { signal: caller.signal, body }));
}

const listModels = async (caller: Caller) => (await call<Page<ModelInfo>>(caller, "GET", "/models")).data;

/** A request's key has this release's version of the prompt, so an answer to another wording cannot be saved under it. */
function checkWording(reply: AnyReply | undefined): void {
  if (reply && reply.prompt_version !== operationOfReply(reply)?.promptVersion)
    throw new Error(
      "The server words questions in another way than this command. Use the same release for both.",
    );
}

/** One direct call. With no worker up it is left out, as a batch can wait for one. */
async function checkQuestions(server: Connection, weights: ServerWeights, source: Source): Promise<void> {
  const request = trialRequest(source.settings);
  if (!request) return;
  const named = source.settings.defaults.model as string | undefined;
  const model = weights.nameFor(named ?? taskOf(request.url));
  if (!weights.served.some(({ id, system_fingerprints: live }) => id === model && live.length > 0)) return;
  checkWording(await call({ ...source, server }, "POST", "/systemone", { ...request.body, model }));
}

/** Names the row and its request, since a later run that collects the answer may have read the input in another way. */
const requestIdOf = ({ index, requestKey }: ReadyRow) => `${index} ${requestKey?.digest}`;

/** The ids of release 2 were `[index, line, custom_id, requestKey]`, and those of release 1 had no key. */
function parseRequestId(id: string): { index: number; line?: number; digest?: string } {
  if (!id.startsWith("[")) return { index: Number.parseInt(id, 10), digest: id.split(" ")[1] };
  const [index, line, , key] = JSON.parse(id);
  return { index, line, digest: key?.digest };
}

/** Puts each page in the place of its id. Returns false for a page that cannot be drawn, whose row has then failed. */
async function inlinePages(row: ReadyRow, { pages, limits, save }: Run): Promise<boolean> {
  if (!pages) return true;
  try {
    for (const field of filesOf(row.request))
      field.replace(await pages.dataUrl(field.source, limits.maxImageBytes));
    return true;
  } catch (error) {
    save(row, rejectedResult(reject(row, asRowFault(error))));
    return false;
  }
}

/** A batch has one endpoint, so this takes the pending rows that share the first one's. */
async function upload(run: Run): Promise<Upload | undefined> {
  const { weights, plan, progress, destination, signal } = run;
  const uploadPath = destination.scratch;
  let endpoint = "";
  async function* lines() {
    let count = 0;
    let bytes = 0;
    for await (const planned of readyRows(run)) {
      if (!progress.isPending(planned.index)) continue;
      const row = plan.read(planned);
      const { url, body } = row.request;
      if ((endpoint && url !== endpoint) || !(await inlinePages(row, run))) continue;
      endpoint = url;
      const model = weights.nameFor(body.model ?? taskOf(url)) ?? body.model;
      const line = stringifyJson({
        custom_id: requestIdOf(row),
        method: "POST",
        url,
        body: { ...body, model },
      });
      yield line;
      bytes += Buffer.byteLength(line);
      if (++count === MAX_ROWS || bytes > MAX_BYTES) return;
    }
  }
  await replaceFile(uploadPath, lines(), { signal, like: destination.progress });
  try {
    if (!endpoint) return undefined;
    const form = new FormData();
    form.set("purpose", "batch");
    form.set("file", await openAsBlob(uploadPath), "rows.jsonl");
    const { id } = await call<{ id: string }>(run, "POST", "/files", form);
    return { input_file_id: id, endpoint };
  } finally {
    await rm(uploadPath, { force: true });
  }
}

/** Searches before it creates, as an earlier try may have created the batch and lost the response. */
async function findOrCreateBatch({ server, signal }: Run, file: Upload): Promise<BatchObject> {
  const batches = paginate((query) => server.json<Page<BatchObject>>("GET", `/batches${query}`, { signal }));
  for await (const batch of batches) if (batch.input_file_id === file.input_file_id) return batch;
  return server.json("POST", "/batches", {
    signal,
    body: { ...file, completion_window: "30d", keep_order: true },
  });
}

async function follow(run: Run, id: string): Promise<BatchObject> {
  const { server, meter, signal } = run;
  const before = readingOf(run);
  try {
    for (; ; await sleep(POLL_MS, null, { signal })) {
      const batch = await call<BatchObject>(run, "GET", `/batches/${id}`);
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

/** Rows that never ran stay pending, and so do those that other weights answered. Returns how many other weights did. */
async function download({ server, weights, plan, progress, save, signal }: Run, id: string): Promise<number> {
  let leftOut = 0;
  const planned = await plan.index(progress.rows);
  const { body } = await server.send("GET", `/batches/${id}/results`, { signal });
  for await (const { text } of splitLines(Readable.fromWeb(body as ReadableStream))) {
    const result: RowResult = JSON.parse(text);
    const sent = parseRequestId(result.custom_id ?? "");
    const range = planned.rangeOf(sent.index);
    if (!result.response || !range || !progress.isPending(sent.index)) continue;
    const row = plan.read(range);
    const { line, custom_id, requestKey: key } = row as Required<ReadyRow>;
    if (sent.digest ? !isSameRequest(key, { ...key, digest: sent.digest }) : sent.line !== line) continue;
    checkWording(replyOf(result));
    const placed = { ...result, custom_id, line, stamp: key };
    if (weights.admits(placed)) {
      weights.add(placed);
      save(row, placed);
    } else leftOut++;
  }
  return leftOut;
}

async function collect(run: Run, file: Upload): Promise<BatchObject & { leftOut: number }> {
  const { id } = await retrying(run, () => findOrCreateBatch(run, file));
  run.meter.say(`The server runs the rows as ${id}.`);
  const batch = await follow(run, id);
  const leftOut = await retrying(run, () => download(run, id));
  if (leftOut > 0) run.meter.say(`Other weights answered ${rowCount(leftOut)}. Those answers are left out.`);
  return { ...batch, leftOut };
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
    run.weights.served = await listModels(run);
    if (run.weights.haveChanged) throw new Error(OTHER_WEIGHTS);
    const file = await upload(run);
    if (!file) continue;
    const pending = progress.pending;
    progress.saveNote(file);
    await progress.sync();
    const { id, status, errors, leftOut } = await collect(run, file);
    progress.saveNote(null);
    if (status !== "completed")
      throw new Error(`${id} ended as ${status}. ${errors?.data[0]?.message ?? ""}`.trim());
    if (leftOut > 0) throw new Error(OTHER_WEIGHTS);
    if (progress.pending === pending)
      throw new Error(`The server could not read the rows. See the errors of ${id}.`);
  }
}

export function remoteBackend(url: string, apiKey: string | undefined, model: string | undefined): Backend {
  const server = new Connection({ baseUrl: checkServerUrl(url), apiKey, redirect: "error" });
  const fail = (error: Error) => Promise.reject(new Error(explain(server, error)));
  const weights = new ServerWeights(model);
  return {
    async prepare(source) {
      weights.served = await listModels({ ...source, server }).catch(fail);
      const names = weights.served.map(({ id }) => id);
      if (model !== undefined && !names.includes(model)) {
        throw new Error(`The server has no model named "${model}". It has: ${names.join(", ") || "none"}.`);
      }
      await checkQuestions(server, weights, source).catch(fail);
      return { [THE_MODEL]: model };
    },
    async hasOtherWeights(saved) {
      for await (const { result } of saved.entries("completed")) weights.add(result);
      return weights.haveChanged;
    },
    async openTokenizer(source) {
      const run = { ...source, server };
      weights.served = await listModels(run).catch(fail);
      const named = model ?? weights.nameFor(taskOf(urlOf(source.settings)));
      async function count(prompt: string): Promise<number> {
        const body = { model: named, prompt, add_special_tokens: false };
        // This route is beside /v1, as in vLLM.
        return (await call<{ count: number }>(run, "POST", "/../tokenize", body)).count;
      }
      return { count: (text) => count(text).catch(fail), async [Symbol.asyncDispose]() {} };
    },
    open: async ({ pages, limits }) => ({
      run: (work) => runRows({ ...work, pages, limits, server, weights }).catch(fail),
      async [Symbol.asyncDispose]() {},
    }),
  };
}
