// Sends a job's chunks to a direct caller, framed as the job's operation says.
import type { PlateauError } from "../protocol/errors.js";
import type { Framing } from "../protocol/framing.js";
import type { AnyChunk } from "../protocol/reply.js";
import { recordFailure } from "../queue/failures.js";
import type { ChunkPage } from "../queue/job/jobs.js";
import type { JobRecord } from "../queue/job/record.js";
import { shuttingDown } from "./callers.js";
import type { ApiContext } from "./context.js";
import { asLost, type Call, checkCompleted, interrupted } from "./direct-call.js";
import { asPlateauError } from "./errors.js";
import { EventStream, type ServerEvent } from "./event-stream.js";
import { follow } from "./follow.js";

/** A long chunk comes in ranges, and only the first is framed. */
async function eventOf(
  framing: Framing<AnyChunk>,
  chunk: ChunkPage["chunks"][number],
  position: number,
): Promise<ServerEvent> {
  if (typeof chunk === "string") return framing.eventOf(chunk, position);
  const ranges = chunk[Symbol.asyncIterator]();
  const { event, data: head } = framing.eventOf((await ranges.next()).value, position);
  async function* whole() {
    yield head;
    yield* { [Symbol.asyncIterator]: () => ranges };
  }
  return { event, data: whole() };
}

/** The call's job is only cancelled, so its record would not tell that the caller got an error. */
async function recordInterruption(
  { redis, jobs }: ApiContext,
  owner: string,
  id: string,
): Promise<PlateauError> {
  const error = interrupted();
  const { model, url } = await jobs.get(owner, id);
  await recordFailure(redis, { owner, road: "call", id, model, url }, error);
  return error;
}

/**
 * `from` is the first event to send. With `stored`, the stream starts at once, so that the caller has the reply's id.
 * Otherwise the headers wait for the first event, and a request that the engine refuses still gets its 4xx.
 */
export async function streamReply(
  context: ApiContext,
  { id, operation, request, reply, signal }: Call,
  from = 0,
  stored?: JobRecord,
): Promise<void> {
  const { framing, storage } = operation;
  if (!framing) throw new Error(`${operation.url} takes stream, but has no framing.`);
  let stream = stored && new EventStream(reply, signal);
  const opening = stored && from === 0 ? storage?.queuedEvent(stored) : undefined;
  let next = opening ? 1 : from;
  let failed: JobRecord | undefined;
  try {
    if (opening) await stream?.send([opening]);
    for await (const { chunks, position, restarted, last } of follow(
      context,
      request.owner,
      id,
      from,
      signal,
    )) {
      if (restarted && stored)
        throw interrupted(`The ${storage?.noun} starts over: stream it again, without starting_after.`);
      if (restarted) throw await recordInterruption(context, request.owner, id);
      const events = await Promise.all(
        chunks.map((chunk, index) => eventOf(framing, chunk, position + index)),
      );
      if (events.length > 0) stream ??= new EventStream(reply, signal);
      await stream?.send(events.filter(({ event }) => !opening || event !== opening.event));
      next = Math.max(next, position + events.length);
      if (!last) continue;
      const record = await context.jobs.get(request.owner, id);
      if (record.failure) failed = record;
      checkCompleted(record);
      return (stream ?? new EventStream(reply, signal)).end(framing.doneEvent);
    }
    throw shuttingDown();
  } catch (thrown) {
    if (!stream) throw thrown;
    stream.end(framing.errorEvent(asPlateauError(stored ? thrown : asLost(thrown), request), next, failed));
  }
}
