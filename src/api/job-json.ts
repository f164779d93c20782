// Jobs and replies as JSON in pieces. A long result passes through as it is stored, and is never parsed.
import { stringifyJson } from "../protocol/json.js";
import { jobOf } from "../queue/job/object.js";
import type { JobRecord } from "../queue/job/record.js";
import type { ApiContext } from "./context.js";

type Json = AsyncGenerator<string | Uint8Array>;

export async function* jobJson({ jobs }: ApiContext, record: JobRecord): Json {
  const job = jobOf(record);
  if (record.longResultBytes === 0) return yield stringifyJson(job);
  yield `${stringifyJson({ ...job, result: undefined }).slice(0, -1)},"result":`;
  yield* jobs.longResult(record);
  yield "}";
}

/** A direct call's answer: the result, with the receipt as one more field. */
export async function* replyJson({ jobs }: ApiContext, record: JobRecord): Json {
  const { result, longResultBytes, memory } = record;
  if (longResultBytes === 0) return yield JSON.stringify({ ...result, memory });
  let unread = longResultBytes;
  for await (const range of jobs.longResult(record)) {
    unread -= range.length;
    yield unread > 0 ? range : range.subarray(0, -"}".length);
  }
  yield `,"memory":${JSON.stringify(memory)}}`;
}

/** In the shape of `Page`. `records` returns whether more follow. */
export async function* pageJson(context: ApiContext, records: AsyncGenerator<JobRecord, boolean>): Json {
  const ids: { first_id: string | null; last_id: string | null } = { first_id: null, last_id: null };
  yield '{"object":"list","data":[';
  let next = await records.next();
  for (; !next.done; next = await records.next()) {
    if (ids.first_id !== null) yield ",";
    ids.first_id ??= next.value.id;
    ids.last_id = next.value.id;
    yield* jobJson(context, next.value);
  }
  yield `],${JSON.stringify({ ...ids, has_more: next.value }).slice(1)}`;
}
