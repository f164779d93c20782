// The first pass makes a batch's plan: it checks every row, and sorts them so that those with a common prefix are neighbours.
import { hash } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { acceptRequest } from "../operations/accept.js";
import { operationOf } from "../operations/registry.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import type { Limits } from "../protocol/limits.js";
import type { InferenceRequest } from "../protocol/request.js";
import { quote } from "../protocol/request-check.js";
import { commonPrefixLength } from "../system/common-prefix.js";
import type { Effort } from "../system/side-thread.js";
import { LineFile } from "./line-file.js";
import { readRange } from "./lines.js";
import type { SharedFields } from "./plan.js";
import { keyText, type RequestKey } from "./request-key.js";
import { type Entry, isRejected, type ReadyRow, type Row, reject } from "./row.js";
import { SeenIds } from "./seen-ids.js";
import { sortableIndex, sortLines } from "./sort-lines.js";

/** Past this length, a sort key has a digest of each block of the prompt instead of its text. */
const KEY_CHARACTERS = 8192;
const KEY_BLOCK_CHARACTERS = 512;
/** The sort keeps a line of each of its runs in memory, so a longer row waits in a file, and only its place there is sorted. */
const SORTED_ROW_CHARACTERS = 16 * 2 ** 10;

export interface FirstPassOptions {
  limits: Limits;
  /** Where the sort may keep a copy of the rows. */
  scratchFolder: string;
  signal?: AbortSignal;
  maxRows?: number;
  effort?: Effort;
  /** Leaves the rows in the input's order, for an input that is sorted already. */
  keepOrder?: boolean;
  /** Gives each row its request's key. Rows with the same key are then neighbours, in the input's order. */
  requestKeyOf?(request: InferenceRequest): RequestKey;
  sharedFields?: SharedFields;
  /** Whether the entries come from several files, each with its own line numbers. */
  severalFiles?: boolean;
  /** Throws a PlateauError for a request that the model cannot run. */
  check?(request: InferenceRequest): Promise<void> | void;
  /** Sees every row, in the input's order. */
  onRow?(row: Row): void;
}

/** The key is JSON, so it has no tab or line feed. */
function sortKey({ url, body }: InferenceRequest): string {
  const text = stringifyJson([body.model, operationOf(url).sortKey(body)]);
  const parts = [text.slice(0, KEY_CHARACTERS)];
  for (let at = KEY_CHARACTERS; at < text.length; at += KEY_BLOCK_CHARACTERS) {
    parts.push(hash("sha256", text.slice(at, at + KEY_BLOCK_CHARACTERS), "base64").slice(0, 6));
  }
  // Joining copies. With `+`, the key would keep the whole text alive through its first slice.
  return parts.join("");
}

/** A rejected row's key is empty. */
type KeyedRow = { key: string; json: string; tieBreak?: string };

const tieBreakOf = ({ requestKey, index }: ReadyRow) =>
  requestKey && `${keyText(requestKey)} ${sortableIndex(index)}`;

async function checkEntry(
  entry: Entry,
  index: number,
  ids: SeenIds,
  options: FirstPassOptions,
): Promise<Row> {
  const { line, custom_id } = entry;
  const earlier = custom_id === null ? undefined : ids.add(custom_id, line);
  try {
    if (earlier !== undefined) {
      const place = `line ${earlier}${options.severalFiles ? " of this file or an earlier one" : ""}`;
      const message = `custom_id ${quote(custom_id)} on line ${line} is already used on ${place}.`;
      throw badRequest("duplicate_custom_id", message, "custom_id");
    }
    if ("fault" in entry) throw entry.fault;
    const request = acceptRequest(entry.url, entry.body, options.limits, options.effort);
    // A row has no client to stream to, and its answer is the same without streaming.
    if (request.body.stream) request.body.stream = false;
    await options.check?.(request);
    const requestKey = options.requestKeyOf?.(request);
    for (const name of Object.keys(options.sharedFields ?? {})) request.body[name] = {};
    return { index, line, custom_id, request, requestKey };
  } catch (error) {
    if (!(error instanceof PlateauError) || error.status >= 500) throw error;
    return reject({ index, line, custom_id }, error);
  }
}

/** A short row's JSON, or the range of a long one in `longRows` as a JSON list. */
async function setAside(json: string, longRows: LineFile): Promise<string> {
  if (json.length <= SORTED_ROW_CHARACTERS) return json;
  const start = await longRows.flush();
  await longRows.append(json);
  return JSON.stringify([start, (await longRows.flush()) - 1]);
}

function takeBack(sorted: string, longRows: LineFile): string {
  if (!sorted.startsWith("[")) return sorted;
  const [start, end] = JSON.parse(sorted);
  return readRange(longRows.file.fd, { start, end }).toString();
}

async function* checkedRows(
  entries: AsyncIterable<Entry>,
  options: FirstPassOptions,
): AsyncGenerator<KeyedRow> {
  const ids = new SeenIds();
  let index = 0;
  for await (const entry of entries) {
    options.signal?.throwIfAborted();
    if (index === options.maxRows) {
      throw badRequest("too_many_rows", `The file has more than ${index} rows (--max-batch-rows). Split it.`);
    }
    const row = await checkEntry(entry, index++, ids, options);
    options.onRow?.(row);
    const json = stringifyJson(row);
    yield isRejected(row)
      ? { key: "", json }
      : { key: sortKey(row.request), json, tieBreak: tieBreakOf(row) };
    if (options.effort === "light") await setImmediate();
  }
  if (index === 0) throw badRequest("empty_file", "The file has no rows.");
}

async function* sortRows(rows: AsyncIterable<KeyedRow>, scratchFolder: string): AsyncGenerator<KeyedRow> {
  await using scratch = await LineFile.temporary(scratchFolder);
  await using longRows = await LineFile.temporary(scratchFolder);
  async function* lines() {
    for await (const { key, tieBreak, json } of rows)
      yield [key, tieBreak, await setAside(json, longRows)].join("\t");
  }
  for await (const line of sortLines(lines(), scratch)) {
    const [key = "", , sorted = ""] = line.split("\t");
    yield { key, json: takeBack(sorted, longRows) };
  }
}

/** Yields the lines of a Plan. Rejected rows sort first. Throws a PlateauError when the file as a whole cannot be used. */
export async function* firstPass(
  entries: AsyncIterable<Entry>,
  options: FirstPassOptions,
): AsyncGenerator<string> {
  const rows = checkedRows(entries, options);
  let previous = "";
  for await (const { key, json } of options.keepOrder ? rows : sortRows(rows, options.scratchFolder)) {
    options.signal?.throwIfAborted();
    yield `{"shared":${commonPrefixLength(previous, key)},${json.slice("{".length)}`;
    previous = key;
  }
}
