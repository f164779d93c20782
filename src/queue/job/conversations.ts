// Conversations of stored responses. A request is given all that it refers to before it is stored, so a worker needs
// nothing but the job. Once it completes, its request becomes the conversation's one record (`add_turn` in
// job/library.ts), and each earlier turn only knows how many of that record's items were its own request.
import { buffer } from "node:stream/consumers";
import type { Redis } from "ioredis";
import { type PackedRequest, packRequest } from "../../operations/accept.js";
import { operationOf, type Reply } from "../../operations/registry.js";
import { badRequest, PlateauError } from "../../protocol/errors.js";
import { isFinal } from "../../protocol/job.js";
import { parseJson, stringifyJson } from "../../protocol/json.js";
import { measureJson, tooManyParts } from "../../protocol/json-body.js";
import type { RequestBody } from "../../protocol/request.js";
import { formatBytes } from "../../protocol/units.js";
import { defineTask, LIGHT_BYTES } from "../../system/side-thread.js";
import { FileUses } from "../file-uses.js";
import { withRoomForConversation } from "./conversation-gate.js";
import type { Jobs, JobsBroker } from "./jobs.js";
import type { JobRecord } from "./record.js";
import { shortenConversation } from "./scripts.js";

const TURN_DIGITS = 32;

/** The request of a stored response: the first `items` items of `body`, or all of them. */
interface Past {
  url: string;
  body: Uint8Array;
  items?: number;
}

/** The bodies and results are JSON. */
interface Texts {
  url: string;
  body: Uint8Array;
  past: Past | undefined;
  results: Uint8Array[];
}

const parse = <T>(bytes: Uint8Array) => parseJson(new TextDecoder().decode(bytes)) as T;
const bodyOf = ({ url, body, items }: Past) => operationOf(url).storage?.firstItems(parse(body), items);

export function joinConversation({ url, body, past, results }: Texts): PackedRequest {
  const own = parse<RequestBody>(body);
  const joined = operationOf(url).storage?.withPast(own, results.map(parse<Reply>), past && bodyOf(past));
  const packed = packRequest({ url, body: joined ?? own });
  const fault = tooManyParts(measureJson(packed.json).parts);
  if (fault) throw fault;
  return packed;
}

export function cutConversation(past: Past): string {
  return stringifyJson(bodyOf(past));
}

/** Which of a response's input items to list. */
export interface ItemQuery {
  id: string;
  after?: string;
  limit: number;
  order: "asc" | "desc";
}

export function pageOfItems({ past, id, after, limit, order }: ItemQuery & { past?: Past }): string {
  const body = past && bodyOf(past);
  const items = (body && operationOf(past.url).storage?.inputItemsOf(body, id)) ?? [];
  if (order === "desc") items.reverse();
  const start = items.findIndex((item) => item.id === after) + 1;
  if (after && start === 0) throw badRequest("invalid_value", `after is not an item of ${id}.`, "after");
  const data = items.slice(start, start + limit);
  const ends = { first_id: data[0]?.id ?? null, last_id: data.at(-1)?.id ?? null };
  return stringifyJson({ object: "list", data, ...ends, has_more: start + limit < items.length });
}

const pageAside = defineTask(import.meta.url, pageOfItems);
const joinAside = defineTask(import.meta.url, joinConversation);
const cutAside = defineTask(import.meta.url, cutConversation);

/** Leaves out the jobs that are gone, that gave no answer, or that are another owner's. */
async function readAnswered(jobs: Jobs, owner: string, ids: string[], maxBytes: number) {
  const answered: { record: JobRecord; result: Uint8Array }[] = [];
  let bytes = 0;
  for (const id of ids) {
    const record = await jobs.find(owner, id);
    if (!record?.response) continue;
    if (!isFinal(record.status)) {
      throw badRequest(
        "response_in_progress",
        "The response to go on from has not ended yet.",
        "previous_response_id",
      );
    }
    if (record.status !== "completed") continue;
    const short = Buffer.from(JSON.stringify(record.result));
    bytes += record.longResultBytes || short.length;
    if (bytes > maxBytes) {
      const message = `The responses that this one refers to are over ${formatBytes(maxBytes)} (--max-request-bytes).`;
      throw new PlateauError(413, "request_too_large", message);
    }
    answered.push({
      record,
      result: record.longResultBytes > 0 ? await buffer(jobs.longResult(record)) : short,
    });
  }
  return answered;
}

/** The request of a response, and the fields by which a job that goes on from it joins its conversation. */
async function readPast(jobs: Jobs, { id, owner, url, conversation, finishedAt }: JobRecord) {
  const kept = await jobs.withRequest(owner, conversation?.id ?? id);
  if (!kept?.request) return undefined;
  const { turns } = kept.record;
  const at = turns.indexOf(id.slice(-TURN_DIGITS));
  if (conversation && at < 0) return undefined;
  return {
    past: { url, body: kept.request, items: conversation?.items },
    fields: {
      previous_conversation: conversation?.id ?? "",
      previous_finished: Number(finishedAt),
      previous_turns: turns.slice(0, at + TURN_DIGITS),
    },
  };
}

/** `fields` are for the job's record. Throws if a response that the request refers to is not there. */
export async function withEarlierResponses(
  broker: JobsBroker,
  owner: string,
  request: PackedRequest,
  maxBytes: number,
): Promise<{ request: PackedRequest; fields?: Record<string, string | number> }> {
  const { previous, earlier = [] } = request.storage ?? {};
  if (earlier.length === 0) return { request };
  return withRoomForConversation(broker, owner, async (jobs) => {
    const answered = await readAnswered(jobs, owner, earlier, maxBytes);
    const before = answered.find(({ record }) => record.id === previous);
    const { past, fields } = (before && (await readPast(jobs, before.record))) ?? {};
    const results = answered.map(({ result }) => result);
    const bytes = [request.json, past?.body, ...results].reduce((sum, text) => sum + (text?.length ?? 0), 0);
    const joined = await joinAside(
      { url: request.url, body: request.json, past, results },
      { heavy: bytes > LIGHT_BYTES },
    );
    return { request: joined, fields: fields && { ...fields, items: joined.storage?.items ?? 0 } };
  });
}

/** A page of the items that a response was given, as JSON. A cancelled one has none, since its request is dropped. */
export function listInputItems(broker: JobsBroker, record: JobRecord, query: ItemQuery): Promise<string> {
  return withRoomForConversation(broker, record.owner, async (jobs) => {
    const { past } = (await readPast(jobs, record)) ?? {};
    return pageAside({ ...query, past }, { heavy: (past?.body.length ?? 0) > LIGHT_BYTES });
  });
}

/** The last of a conversation's turns that is still there. */
async function lastTurn(jobs: Jobs, { owner, turns }: JobRecord): Promise<JobRecord | undefined> {
  for (let end = turns.length; end > 0; end -= TURN_DIGITS) {
    const turn = await jobs.find(owner, `job_${turns.slice(end - TURN_DIGITS, end)}`);
    if (turn) return turn;
  }
  return undefined;
}

/** Cuts a conversation back to its last turn that is still there, or erases it if none is. */
async function trimConversation(redis: Redis, jobs: Jobs, owner: string, id: string): Promise<void> {
  for (;;) {
    const { record, request: body } = (await jobs.withRequest(owner, id)) ?? {};
    if (!record || !body) return;
    const { url, turns } = record;
    const last = await lastTurn(jobs, record);
    if (last && turns.endsWith(last.id.slice(-TURN_DIGITS))) return;
    const shorter = last && {
      url,
      finished: Number(last.finishedAt),
      request: await cutAside(
        { url, body, items: last.conversation?.items },
        { heavy: body.length > LIGHT_BYTES },
      ),
      turns: turns.slice(0, turns.indexOf(last.id.slice(-TURN_DIGITS)) + TURN_DIGITS),
    };
    await shortenConversation(redis, { id, owner, version: Number(record.finishedAt), ...shorter });
  }
}

/** Cancels and erases a job. Of its conversation, only what a remaining response needs is kept. */
export async function eraseJob(broker: JobsBroker, owner: string, jobId: string): Promise<void> {
  const { redis } = broker;
  const id = (await broker.jobs.erase(owner, jobId)).conversation?.id;
  await new FileUses(redis).checkIn(0, jobId);
  if (id) await withRoomForConversation(broker, owner, (jobs) => trimConversation(redis, jobs, owner, id));
}
