// Serves an application's own BullMQ queue (--queue). A job's data is the request, and its return value the reply.
// BullMQ is the only record of such a job, so its retries, retention and flows are BullMQ's own.
import { UnrecoverableError } from "bullmq";
import { Type } from "typebox";
import { parseRequest } from "../operations/accept.js";
import { OPERATIONS, taskOf } from "../operations/registry.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { DEFAULT_PRIORITY } from "../protocol/job.js";
import type { Limits } from "../protocol/limits.js";
import type { InferenceRequest } from "../protocol/request.js";
import { checkShape, isRecord } from "../protocol/request-check.js";
import type { Handler } from "../queue/consumer.js";
import type { Entry, QueueAddress } from "../queue/entry-source.js";
import type { HeldEntry } from "../queue/held-entry.js";
import { requestTooLarge } from "../queue/intake.js";
import { refusal } from "../runner/attempt.js";
import { ReplyHold } from "../runner/reply-hold.js";
import { logFailure } from "../telemetry/failure-log.js";
import { traceJob } from "../telemetry/spans.js";
import { parseCarrier } from "../telemetry/trace-context.js";
import type { WorkerContext } from "./context.js";
import { cutoffsBeside, ITEM_BYTES } from "./look-ahead.js";
import { isForAnotherWorker } from "./peers.js";

/** One for each of the worker's models. */
type Members = WorkerContext[];

const Routed = Type.Object({ url: Type.String(), body: Type.Object({}) }, { additionalProperties: false });

function routeOf(data: unknown): { url: string; body: unknown } {
  if (isRecord(data)) {
    if ("url" in data || "body" in data) return checkShape(Routed, data);
    const operation = OPERATIONS.find(({ keyField }) => keyField && data[keyField] != null);
    if (operation) return { url: operation.url, body: data };
  }
  const fields = OPERATIONS.flatMap(({ keyField }) => keyField ?? []).join(", ");
  throw badRequest(
    "invalid_value",
    `The job's data must be a JSON object that has one of ${fields}, or url and body.`,
  );
}

function requestOf({ data, dataBytes }: Entry, limits: Limits): InferenceRequest | PlateauError {
  if (dataBytes > limits.maxRequestBytes) return requestTooLarge(limits.maxRequestBytes);
  try {
    const { url, body } = routeOf(data);
    return parseRequest(url, body, limits);
  } catch (error) {
    if (error instanceof PlateauError) return error;
    throw error;
  }
}

/** A 4xx or poison cannot go better on another attempt. Dashboards show the stack, so that has the status and code. */
function bullmqErrorOf({ status, code, message }: PlateauError): Error {
  const error = status < 500 || code === "worker_lost" ? new UnrecoverableError(message) : new Error(message);
  error.stack = `${status} ${code}: ${message}`;
  return error;
}

/** The model that a request names, or else the first of the kind that it needs. Any other is refused by the first. */
function memberFor(members: Members, request: InferenceRequest | PlateauError): WorkerContext {
  if (request instanceof PlateauError) return members[0] as WorkerContext;
  const { model: name } = request.body;
  const serves = ({ runner: { model } }: WorkerContext) =>
    name == null ? model.task === taskOf(request.url) : name === model.name || model.adapters.includes(name);
  return members.find(serves) ?? (members[0] as WorkerContext);
}

async function runEntry(members: Members, held: HeldEntry, verdict?: PlateauError): Promise<void> {
  const { entry, signal } = held;
  // BullMQ marks a job whose child has failed, and leaves it to a worker to fail it.
  if (entry.deferredFailure) return held.fail(new UnrecoverableError(entry.deferredFailure));
  held.bytes += ITEM_BYTES;
  using hold = new ReplyHold();
  const claimedAt = Date.now();
  const request = verdict ?? requestOf(entry, (members[0] as WorkerContext).limits);
  const { peers, meter, log } = memberFor(members, request);
  const runner = peers.runnerFor(held, "job");
  const refused = request instanceof PlateauError;
  // BullMQ's order holds among the jobs that wait in the engine too: first those with no priority, which is 0.
  const options = {
    signal,
    hold,
    priority: DEFAULT_PRIORITY + entry.priority,
    onAdmitted: () => held.start(),
  };
  const outcome = refused ? refusal(request) : await runner.run(request, options);

  if (outcome.status === "cancelled") return held.handBack();
  if (isForAnotherWorker(outcome)) return held.postpone();
  if (outcome.status === "failed") await held.fail(bullmqErrorOf(outcome.error));
  else await held.complete({ ...outcome.result, memory: outcome.memory });
  const job = {
    id: String(entry.id),
    queue: entry.queueName,
    url: refused ? "" : request.url,
    model: runner.model.name,
    // The timestamp is by the producer's clock, which may be ahead.
    createdAt: Math.min(entry.timestamp, claimedAt),
  };
  meter.record(outcome, job);
  if (outcome.status === "failed") logFailure(log, job, outcome.error);
  traceJob({
    ...job,
    status: outcome.status,
    model: (!refused && request.body.model) || job.model,
    trace: parseCarrier(entry.opts.telemetry?.metadata),
    claimedAt,
    outcome,
  });
}

export function applicationHandler(members: Members, queue: QueueAddress): Handler {
  const { quarantine, lookAhead } = members[0] as WorkerContext;
  const items = Math.max(...members.map((member) => member.lookAhead.items));
  return {
    queue,
    roomBeside: (held) => cutoffsBeside(held, { ...lookAhead, items }),
    process: (held) => quarantine.run(held, "job", (verdict) => runEntry(members, held, verdict)),
  };
}
