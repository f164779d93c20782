// A response's typed events, from the chunks of its job. An event's sequence number is its place among those chunks.
import { responseIdOf } from "../operations/responses/conversation.js";
import { stringifyJson } from "../protocol/json.js";
import type { ResponseReply } from "../protocol/responses.js";
import { secondsOf } from "../protocol/schema.js";
import type { JobRecord } from "../queue/job-record.js";
import type { ChunkPage } from "../queue/jobs.js";
import { shuttingDown } from "./callers.js";
import type { ApiContext } from "./context.js";
import { asLost, type Call, checkCompleted, interrupted } from "./direct-call.js";
import { asPlateauError } from "./errors.js";
import { EventStream, type ServerEvent } from "./event-stream.js";
import { follow } from "./follow.js";

const HEAD = /^\{"type":"([\w.]+)","sequence_number":\d+/;
const CREATED = "response.created";

/** A response that has no answer: not yet, or never. */
export function unansweredResponse(record: JobRecord): ResponseReply {
  const { status, failure } = record;
  return {
    id: responseIdOf(record.id),
    object: "response",
    created_at: secondsOf(record.createdAt),
    status: status === "expired" ? "failed" : status,
    model: record.model,
    background: record.response === "background",
    output: [],
    error: failure && { code: failure.error.code, message: failure.error.message },
    incomplete_details: null,
    metadata: record.metadata,
    usage: null,
  };
}

function ownEvent(type: string, position: number, fields: object): ServerEvent & { data: string } {
  return { event: type, data: stringifyJson({ type, sequence_number: position, ...fields }) };
}

/** A job that started over counts from 0 again, and its chunks do not. */
async function eventOf(chunk: ChunkPage["chunks"][number], position: number): Promise<ServerEvent> {
  const ranges = typeof chunk === "string" ? undefined : chunk[Symbol.asyncIterator]();
  const first: string = ranges ? (await ranges.next()).value : chunk;
  const head = first.replace(HEAD, `{"type":"$1","sequence_number":${position}`);
  async function* whole(rest: AsyncIterator<string>) {
    yield head;
    yield* { [Symbol.asyncIterator]: () => rest };
  }
  return { event: HEAD.exec(first)?.[1], data: ranges ? whole(ranges) : head };
}

/**
 * `from` is the first event to send. With `queued`, the stream starts at once, so that the caller has the response's id.
 * Otherwise the headers wait for the first event, and a request that the engine refuses still gets its 4xx.
 */
export async function streamResponse(
  context: ApiContext,
  call: Call,
  from = 0,
  queued?: JobRecord,
): Promise<void> {
  const { id, request, reply, signal } = call;
  let stream = queued && new EventStream(reply, signal);
  let next = from;
  const announces = queued !== undefined && from === 0;
  try {
    if (announces)
      await stream?.send([
        ownEvent(CREATED, next++, {
          response: unansweredResponse({ ...queued, status: "queued", failure: null }),
        }),
      ]);
    for await (const { chunks, position, restarted, last } of follow(context, id, from, signal)) {
      if (restarted)
        throw interrupted(queued && "The response starts over: stream it again, without starting_after.");
      const events = await Promise.all(chunks.map((chunk, index) => eventOf(chunk, position + index)));
      if (events.length > 0) stream ??= new EventStream(reply, signal);
      await stream?.send(events.filter(({ event }) => !announces || event !== CREATED));
      next = Math.max(next, position + events.length);
      if (!last) continue;
      const record = await context.jobs.get(request.owner, id);
      if (stream && record.failure)
        return stream.end(ownEvent("response.failed", next, { response: unansweredResponse(record) }));
      checkCompleted(record);
      return (stream ?? new EventStream(reply, signal)).end();
    }
    throw shuttingDown();
  } catch (thrown) {
    if (!stream) throw thrown;
    // OpenAI documents the fields at the top, and its SDKs raise on the ones inside.
    const error = asPlateauError(queued ? thrown : asLost(thrown), request).toJSON();
    stream.end(
      ownEvent("error", next, { code: error.code, message: error.message, param: error.param, error }),
    );
  }
}
