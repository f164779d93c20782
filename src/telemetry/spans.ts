// The spans of a job's trace. They carry counts, ids and error codes, and never text: even an error's message
// may quote a prompt. A job's spans are built from its timings once it ends, so a running job holds none.
import {
  type Attributes,
  type Context,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { answersIn, findOperation, tokenCountsOf } from "../operations/registry.js";
import { PlateauError } from "../protocol/errors.js";
import { EMPTY_RECEIPT } from "../protocol/receipt.js";
import type { AnyReply } from "../protocol/reply.js";
import type { Outcome } from "../runner/runner.js";
import {
  type Carrier,
  contextOf,
  SCOPE,
  spanContextOf,
  type TraceContext,
  traceContextOf,
} from "./trace-context.js";

const tracer = trace.getTracer(SCOPE);

const ID_ATTRIBUTE = { job: "plateau.job.id", batch: "plateau.batch.id" };

function markFailed(span: Span, code: string): void {
  span.setAttribute("error.type", code).setStatus({ code: SpanStatusCode.ERROR });
}

/** Runs `store` in a span under the caller's, and hands it the context to keep with the job or batch. */
export async function traceSubmit<T>(
  submission: { kind: "job" | "batch"; id: string; model?: string; caller?: Carrier },
  store: (context: TraceContext | undefined) => Promise<T>,
): Promise<T> {
  const { kind, id, model, caller } = submission;
  const attributes = { [ID_ATTRIBUTE[kind]]: id, "gen_ai.request.model": model };
  const span = tracer.startSpan(`submit ${kind}`, { kind: SpanKind.PRODUCER, attributes }, contextOf(caller));
  try {
    return await store(traceContextOf(span));
  } catch (error) {
    markFailed(span, error instanceof PlateauError ? error.code : "internal_error");
    throw error;
  } finally {
    span.end();
  }
}

interface Work {
  trace?: Carrier;
  url: string;
  model: string;
  status: string;
  outcome?: Outcome;
  errorCode?: string;
  /** Milliseconds since the epoch. Only a job has these two. */
  createdAt?: number;
  claimedAt?: number;
}

function attributesOf(outcome: Outcome | undefined): Attributes {
  const attributes: Attributes = { "plateau.engine.attempts": outcome?.attempts ?? 0 };
  for (const [field, value] of Object.entries(outcome?.memory ?? EMPTY_RECEIPT)) {
    attributes[`plateau.memory.${field}`] = value;
  }
  if (outcome?.status !== "completed") return attributes;
  const { id, model }: AnyReply = outcome.result;
  const reasons = answersIn(outcome.result).flatMap(({ finishReason }) => finishReason ?? []);
  const { input, output, cached } = tokenCountsOf(outcome.result);
  return {
    ...attributes,
    "gen_ai.response.id": id,
    "gen_ai.response.model": model,
    "gen_ai.response.finish_reasons": reasons.length > 0 ? reasons : undefined,
    "gen_ai.usage.input_tokens": input,
    "gen_ai.usage.output_tokens": output,
    "gen_ai.usage.cache_read.input_tokens": cached,
  };
}

/** The span of a job or a row, with a child for each phase that began. A phase lasts until the next one begins. */
function traceWork(work: Work, own: SpanOptions, parent: Context): void {
  const { outcome, status, model, createdAt, claimedAt } = work;
  const { submittedAt, admittedAt, firstTokenAt, finishedAt = Date.now() } = outcome?.timings ?? {};
  const operation = findOperation(work.url)?.name ?? "unknown";
  const options = { ...own, kind: SpanKind.CONSUMER, startTime: createdAt ?? submittedAt };
  const span = tracer.startSpan(`${operation} ${model}`, options, parent);
  if (!span.isRecording()) return;
  span.setAttributes({
    "gen_ai.operation.name": operation,
    "gen_ai.provider.name": SCOPE,
    "gen_ai.request.model": model,
    "plateau.status": status,
    ...attributesOf(outcome),
  });
  if (claimedAt !== undefined) span.addEvent("claimed", claimedAt);
  if (status === "failed" || status === "expired") {
    markFailed(span, work.errorCode ?? (outcome?.status === "failed" ? outcome.error.code : status));
  }
  const starts = {
    "queue wait": createdAt,
    admission: submittedAt,
    prefill: admittedAt,
    decode: firstTokenAt,
  };
  const phases = Object.entries(starts).filter(([, at]) => at !== undefined);
  for (const [index, [name, startTime]] of phases.entries()) {
    tracer
      .startSpan(name, { startTime }, trace.setSpan(ROOT_CONTEXT, span))
      .end(phases[index + 1]?.[1] ?? finishedAt);
  }
  span.end(finishedAt);
}

/** Call it once, from the process whose write ended the job. `queue` names an application's own. */
export function traceJob(job: Work & { id: string; queue?: string }): void {
  const attributes = { "plateau.job.id": job.id, "messaging.destination.name": job.queue };
  traceWork(job, { attributes }, contextOf(job.trace));
}

/** A row is a trace of its own, linked to its batch's: no viewer can open one trace of a million rows. */
export function traceRow(row: Work & { batchId?: string; line: number }): void {
  const batch = spanContextOf(row.trace);
  const attributes = { "plateau.batch.id": row.batchId, "plateau.row.line": row.line };
  traceWork(row, { attributes, links: batch ? [{ context: batch }] : [] }, ROOT_CONTEXT);
}

/** Runs one webhook attempt in its subject's trace. Only the host is recorded, as a path may hold a token. */
export async function traceDelivery<T extends { statusCode: number | null; failure: string | null }>(
  delivery: { kind: "job" | "batch"; id: string; trace?: TraceContext; host: string; attempt: number },
  post: (context: TraceContext | undefined) => Promise<T>,
): Promise<T> {
  const attributes = {
    [ID_ATTRIBUTE[delivery.kind]]: delivery.id,
    "plateau.webhook.attempt": delivery.attempt,
    "server.address": delivery.host,
  };
  const span = tracer.startSpan("webhook", { kind: SpanKind.CLIENT, attributes }, contextOf(delivery.trace));
  try {
    const answer = await post(traceContextOf(span));
    if (answer.statusCode !== null) span.setAttribute("http.response.status_code", answer.statusCode);
    if (answer.failure !== null) markFailed(span, answer.failure);
    return answer;
  } finally {
    span.end();
  }
}
