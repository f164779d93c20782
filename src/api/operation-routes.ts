// Direct calls: one route for each operation. A call is a job that lives only while its caller waits.
import type { FastifyReply, FastifyRequest } from "fastify";
import { OPERATIONS } from "../operations/registry.js";
import { PlateauError } from "../protocol/errors.js";
import { DEFAULT_PRIORITY, isFinal } from "../protocol/job.js";
import { submitJob } from "../queue/intake.js";
import type { JobRecord } from "../queue/job-record.js";
import { BODY_CHECKS } from "./body-checks.js";
import { type Callers, shuttingDown } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { asPlateauError, ERROR_RESPONSES } from "./errors.js";
import { EventStream } from "./event-stream.js";
import { follow } from "./follow.js";
import { replyJson } from "./job-json.js";
import { sendJson } from "./outlet.js";

/** If this process dies, its calls end and are erased after this long. */
const KEEP_ALIVE_MS = 60_000;

interface Call {
  id: string;
  request: FastifyRequest;
  reply: FastifyReply;
  signal: AbortSignal;
}

function interrupted(): PlateauError {
  const message =
    "The engine or its worker was replaced in the middle of the stream. Send the request again.";
  return new PlateauError(503, "stream_interrupted", message);
}

/** Nobody else can erase a direct call, so one that is not found was lost by Redis. */
function asLost(error: unknown): unknown {
  if (!(error instanceof PlateauError && error.code === "job_not_found")) return error;
  return new PlateauError(503, "job_lost", "Redis lost the call while it waited. Send the request again.");
}

function checkCompleted({ status, failure }: JobRecord): void {
  if (status === "completed") return;
  if (!isFinal(status)) throw shuttingDown();
  if (!failure) throw new PlateauError(409, "job_cancelled", "The call was cancelled.");
  throw new PlateauError(failure.status, failure.error.code, failure.error.message, failure.error.param);
}

async function answerWhole(context: ApiContext, { id, request, reply, signal }: Call): Promise<void> {
  const record = await context.jobs.wait(request.owner, id, Number.POSITIVE_INFINITY, signal);
  checkCompleted(record);
  await sendJson(reply, replyJson(context, record));
}

/** The headers wait for the first chunk, so that a request which the engine refuses still gets its 4xx. */
async function answerInChunks(context: ApiContext, { id, request, reply, signal }: Call): Promise<void> {
  let stream: EventStream | undefined;
  try {
    for await (const { chunks, restarted, last } of follow(context, id, 0, signal)) {
      if (restarted) throw interrupted();
      if (chunks.length > 0) stream ??= new EventStream(reply, signal);
      await stream?.send(chunks.map((data) => ({ data })));
      if (!last) continue;
      checkCompleted(await context.jobs.get(request.owner, id));
      return (stream ?? new EventStream(reply, signal)).end({ data: "[DONE]" });
    }
    throw shuttingDown();
  } catch (error) {
    if (!stream) throw error;
    stream.end({ data: JSON.stringify({ error: asPlateauError(asLost(error), request) }) });
  }
}

/** Nothing of the body outlives this, so a call that waits holds no prompt here. */
async function submit(context: ApiContext, url: string, request: FastifyRequest, reply: FastifyReply) {
  using _share = context.bodies.shareOf(request);
  const accepted = await context.bodies.check(request, reply, BODY_CHECKS.call, url);
  const terms = { priority: DEFAULT_PRIORITY, timeoutMs: KEEP_ALIVE_MS, direct: true };
  const submission = { request: accepted, owner: request.owner, carrier: request.headers, ...terms };
  const { record } = await submitJob(context, submission, context.policy);
  return { id: record.id, answer: accepted.stream ? answerInChunks : answerWhole };
}

export function addOperationRoutes(app: Api, context: ApiContext, callers: Callers): void {
  const { jobs } = context;
  for (const { url, summary, bodySchema, replySchema } of OPERATIONS) {
    const description = "With `stream`, the answer comes as server-sent events. Hanging up cancels the call.";
    const schema = {
      summary,
      description,
      tags: ["openai"],
      body: bodySchema,
      response: { 200: replySchema, ...ERROR_RESPONSES },
    };
    app.post(url, { schema }, async (request, reply) => {
      const signal = callers.add(reply);
      const { id, answer } = await submit(context, url, request, reply);
      reply.header("x-request-id", id);
      // Should Redis miss a renewal or the discard, the call times out, which does the same work.
      const renewal = setInterval(() => jobs.renew(id).catch(() => {}), KEEP_ALIVE_MS / 4);
      try {
        await answer(context, { id, request, reply, signal });
      } catch (error) {
        throw asLost(error);
      } finally {
        clearInterval(renewal);
        jobs.discard(id).catch(() => {});
      }
      return reply;
    });
  }
}
