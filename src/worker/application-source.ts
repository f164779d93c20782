// The source for an application's own BullMQ queue (--queue). A job's data is the request, and its return value the reply.
// BullMQ is the only record of such a job, so its retries, retention and flows are BullMQ's own. Plateau only counts it.
import { UnrecoverableError } from "bullmq";
import { Type } from "typebox";
import { filesOf, parseRequest } from "../operations/accept.js";
import { OPERATIONS, type Reply } from "../operations/registry.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { inlineCharacters } from "../protocol/files.js";
import { DEFAULT_PRIORITY } from "../protocol/job.js";
import { type Limits, mostBodyBytes, requestTooLarge } from "../protocol/limits.js";
import type { Receipt } from "../protocol/receipt.js";
import type { InferenceRequest } from "../protocol/request.js";
import { checkShape, isRecord } from "../protocol/request-check.js";
import type { Handler } from "../queue/consumer/consumer.js";
import type { Entry } from "../queue/consumer/entry-source.js";
import { type HeldEntry, ONLY_IF_LOCKED } from "../queue/consumer/held-entry.js";
import { recordFailure } from "../queue/failures.js";
import type { QueueAddress } from "../queue/keys.js";
import { defineScript } from "../queue/script.js";
import { USAGE_LUA, usageArguments } from "../queue/usage.js";
import { traceJob } from "../telemetry/spans.js";
import { parseCarrier } from "../telemetry/trace-context.js";
import type { WorkerContext } from "./context.js";
import { cutoffsBeside, ITEM_BYTES, type LookAhead } from "./look-ahead.js";
import { requeue } from "./task.js";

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

function requestOf({ data, dataBytes }: Entry, limits: Limits): InferenceRequest {
  if (dataBytes > mostBodyBytes(limits)) throw requestTooLarge(limits, true);
  const { url, body } = routeOf(data);
  const request = parseRequest(url, body, limits);
  if (dataBytes - inlineCharacters(filesOf(request)) > limits.maxRequestBytes) throw requestTooLarge(limits);
  return request;
}

/** A 4xx or poison cannot go better on another attempt. Dashboards show the stack, so that has the status and code. */
function bullmqErrorOf({ status, code, message }: PlateauError): Error {
  const error = status < 500 || code === "worker_lost" ? new UnrecoverableError(message) : new Error(message);
  error.stack = `${status} ${code}: ${message}`;
  return error;
}

/** BullMQ's own reason, which names the child, stays in the job. */
const FAILED_BY_BULLMQ = new PlateauError(
  424,
  "failed_by_bullmq",
  "BullMQ had marked the job as failed before it ran, as it does when a child job fails.",
);

// It counts only for the holder of the entry's lock, and once even if it is sent again after a reconnection.
const countUsage = defineScript(`${USAGE_LUA} ${ONLY_IF_LOCKED}
if redis.call("HGET", args.entry, "plateau:counted") == args.token then return end
redis.call("HSET", args.entry, "plateau:counted", args.token)
count_usage(args.owner, now_ms())
`);

/** The count goes just ahead of BullMQ's script, in the same write to Redis. */
async function complete(
  { redis }: WorkerContext,
  held: HeldEntry,
  reply: Reply,
  memory: Receipt,
): Promise<void> {
  await Promise.all([
    countUsage(redis, { ...held.lock, owner: held.owner, ...usageArguments(reply) }),
    held.complete({ ...reply, memory }),
  ]);
}

/** An attempt that BullMQ will repeat is not yet a failure. */
async function recordIfFinal(
  { redis }: WorkerContext,
  { owner, entry }: HeldEntry,
  error: PlateauError,
  ran?: { model: string; url: string },
): Promise<void> {
  if (!entry.finishedOn) return;
  const origin = {
    id: String(entry.id),
    queue: entry.queueQualifiedName,
    model: ran?.model ?? null,
    url: ran?.url || null,
  };
  await recordFailure(redis, { ...origin, owner, road: "queue" }, error);
}

async function runEntry(context: WorkerContext, held: HeldEntry): Promise<void> {
  const { handler, limits } = context;
  const { entry } = held;
  // BullMQ marks a job whose child has failed, and leaves it to a worker to fail it.
  if (entry.deferredFailure) {
    await held.fail(new UnrecoverableError(entry.deferredFailure));
    return recordIfFinal(context, held, FAILED_BY_BULLMQ);
  }
  held.bytes += ITEM_BYTES;
  const claimedAt = Date.now();
  // The timestamp is by the producer's clock, which may be ahead.
  const job = {
    id: String(entry.id),
    queue: entry.queueName,
    createdAt: Math.min(entry.timestamp, claimedAt),
  };
  const end = await handler.handle({
    held,
    name: "job",
    job,
    read: () => requestOf(entry, limits),
    // BullMQ's order holds among the jobs that wait in the engine too: first those with no priority, which is 0.
    options: { priority: DEFAULT_PRIORITY + entry.priority, onAdmitted: () => held.start() },
    sink: {
      async store(outcome, ran) {
        if (outcome.status === "failed") {
          await held.fail(bullmqErrorOf(outcome.error));
          await recordIfFinal(context, held, outcome.error, ran);
        }
        if (outcome.status === "completed") await complete(context, held, outcome.result, outcome.memory);
        const trace = parseCarrier(entry.opts.telemetry?.metadata);
        traceJob({ ...job, ...ran, trace, claimedAt, outcome });
        return true;
      },
    },
  });
  if (end !== "finished") await requeue(held, end);
}

export function applicationSource(
  context: WorkerContext,
  queue: QueueAddress,
  lookAhead: LookAhead,
): Handler {
  return {
    queue,
    roomBeside: (held) => cutoffsBeside(held, lookAhead),
    process: (held) => runEntry(context, held),
  };
}
