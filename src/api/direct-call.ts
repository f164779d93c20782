// A request whose caller waits for the HTTP response. Unless it is stored, its job lives only as long as the wait.
import type { FastifyReply, FastifyRequest } from "fastify";
import type { AnyOperation } from "../operations/registry.js";
import { PlateauError } from "../protocol/errors.js";
import { isFinal } from "../protocol/job.js";
import type { JobRecord } from "../queue/job/record.js";
import { shuttingDown } from "./callers.js";
import type { ApiContext } from "./context.js";
import { senderOf } from "./idempotency.js";
import { replyJson } from "./job-json.js";
import { sendJson } from "./outlet.js";

/** If this process dies, its calls end and are erased after this long. */
export const KEEP_ALIVE_MS = 60_000;

export interface Call {
  id: string;
  operation: AnyOperation;
  request: FastifyRequest;
  reply: FastifyReply;
  signal: AbortSignal;
}

type Answer = (context: ApiContext, call: Call) => Promise<void>;

export function interrupted(advice = "Send the request again."): PlateauError {
  const message = `The engine or its worker was replaced in the middle of the stream. ${advice}`;
  return new PlateauError(503, "stream_interrupted", message);
}

/** Nobody else can erase a direct call, so one that is not found was lost by Redis. */
export function asLost(error: unknown): unknown {
  if (!(error instanceof PlateauError && error.code === "job_not_found")) return error;
  return new PlateauError(503, "job_lost", "Redis lost the call while it waited. Send the request again.");
}

export function checkCompleted({ status, failure }: JobRecord): void {
  if (status === "completed") return;
  if (!isFinal(status)) throw shuttingDown();
  if (!failure) throw new PlateauError(409, "job_cancelled", "The call was cancelled.");
  throw new PlateauError(failure.status, failure.error.code, failure.error.message, failure.error.param);
}

export async function answerWhole(context: ApiContext, { id, request, reply, signal }: Call): Promise<void> {
  const record = await context.jobs.wait(request.owner, id, Number.POSITIVE_INFINITY, signal);
  checkCompleted(record);
  await sendJson(reply, replyJson(context, record));
}

/** Keeps the call alive while it is answered, and erases it after. */
export async function answerCall(context: ApiContext, call: Call, answer: Answer): Promise<void> {
  const { jobs } = context;
  // Should Redis miss a renewal or the discard, the call times out, which does the same work.
  const renewal = setInterval(() => jobs.renew(call.id).catch(() => {}), KEEP_ALIVE_MS / 4);
  try {
    await answer(context, call);
  } catch (error) {
    throw asLost(error);
  } finally {
    clearInterval(renewal);
    jobs.discard(call.id).catch(() => {});
  }
}

/**
 * A stored reply that ends with no answer is erased, since its caller may never have learnt its id. A reply with an
 * Idempotency-Key stays, and outlives a hang-up: a retry may already be waiting for it.
 */
export async function answerStored(context: ApiContext, call: Call, answer: Answer): Promise<void> {
  const discardUnlessCompleted = async () => {
    if ((await context.jobs.find(undefined, call.id))?.status !== "completed")
      await context.jobs.discard(call.id);
  };
  try {
    await answer(context, call);
  } finally {
    if (senderOf(call.request).idempotencyKey === undefined) discardUnlessCompleted().catch(() => {});
  }
}
