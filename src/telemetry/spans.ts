// The spans of a job's trace. They carry counts, ids and error codes, and never text: even an error's message
// may quote a prompt. A job's spans are built from its timings once it ends, so a running job holds none.

import {
  type Attributes,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { findOperation } from "../operations/registry.js";
import { PlateauError } from "../protocol/errors.js";
import { EMPTY_RECEIPT } from "../protocol/receipt.js";
import { type AnyReply, tokenCountsOf } from "../protocol/reply.js";
import type { Outcome } from "../runner/runner.js";
import { ERROR_TYPE, GEN_AI, HTTP_STATUS, PLATEAU, QUEUE_NAME, SCOPE, SERVER_ADDRESS } from "./names.js";
import {
  type Carrier,
  contextOf,
  spanContextOf,
  type TraceContext,
  traceContextOf,
} from "./trace-context.js";

export type { TraceContext };

const tracer = trace.getTracer(SCOPE);

const ID_ATTRIBUTE = { job: PLATEAU.jobId, batch: PLATEAU.batchId };

function markFailed(span: Span, code: string): void {
  span.setAttribute(ERROR_TYPE, code).setStatus({ code: SpanStatusCode.ERROR });
}

/** Runs `store` in a span under the caller's, and hands it the context to keep with the job or batch. */
export async function traceSubmit<T>(
  submission: { kind: "job" | "batch"; id: string; model?: string; caller?: Carrier },
  store: (context: TraceContext | undefined) => Promise<T>,
): Promise<T> {
  const { kind, id, model, caller } = submission;
  const attributes = { [ID_ATTRIBUTE[kind]]: id, [GEN_AI.requestModel]: model };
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
  outcome?: Outcome;
}

function operationNameOf(work: Work): string {
  return findOperation(work.url)?.name ?? "unknown";
}

function attributesOf(work: Work): Attributes {
  const { outcome } = work;
  const attributes: Attributes = {
    [GEN_AI.operation]: operationNameOf(work),
    [GEN_AI.provider]: SCOPE,
    [GEN_AI.requestModel]: work.model,
    [PLATEAU.engineAttempts]: outcome?.attempts ?? 0,
  };
  for (const [field, value] of Object.entries(outcome?.memory ?? EMPTY_RECEIPT)) {
    attributes[PLATEAU.memoryPrefix + field] = value;
  }
  if (outcome?.status !== "completed") return attributes;
  const { id, model, choices }: AnyReply = outcome.result;
  const { input, output, cached } = tokenCountsOf(outcome.result);
  return {
    ...attributes,
    [GEN_AI.responseId]: id,
    [GEN_AI.responseModel]: model,
    [GEN_AI.finishReasons]: choices?.map((choice) => choice.finish_reason),
    [GEN_AI.inputTokens]: input,
    [GEN_AI.outputTokens]: output,
    [GEN_AI.cachedInputTokens]: cached,
  };
}

/** Adds a child for each phase that began, and ends the span. A phase lasts until the next one begins. */
function endWithPhases(span: Span, phases: [string, number | undefined][], endedAt: number): void {
  const parent = trace.setSpan(ROOT_CONTEXT, span);
  const begun = phases.flatMap(([name, at]) => (at === undefined ? [] : [{ name, at }]));
  begun.forEach(({ name, at }, index) => {
    tracer.startSpan(name, { startTime: at }, parent).end(begun[index + 1]?.at ?? endedAt);
  });
  span.end(endedAt);
}

function enginePhases(outcome: Outcome | undefined): [string, number | undefined][] {
  return [
    ["admission", outcome?.timings.submittedAt],
    ["prefill", outcome?.timings.admittedAt],
    ["decode", outcome?.timings.firstTokenAt],
  ];
}

export interface FinishedJob extends Work {
  id: string;
  /** The application's queue that it came from, if it did. */
  queue?: string;
  status: string;
  /** Milliseconds since the epoch. */
  createdAt: number;
  claimedAt?: number;
  errorCode?: string;
}

/** Call it once, from the process whose write gave the job its final state. */
export function traceJob(job: FinishedJob): void {
  const { outcome } = job;
  const options = { kind: SpanKind.CONSUMER, startTime: job.createdAt };
  const span = tracer.startSpan(`${operationNameOf(job)} ${job.model}`, options, contextOf(job.trace));
  if (!span.isRecording()) return;
  span.setAttributes({ ...attributesOf(job), [PLATEAU.jobId]: job.id, [PLATEAU.status]: job.status });
  if (job.queue) span.setAttribute(QUEUE_NAME, job.queue);
  if (job.claimedAt !== undefined) span.addEvent("claimed", job.claimedAt);
  if (job.status === "failed" || job.status === "expired") {
    markFailed(span, job.errorCode ?? (outcome?.status === "failed" ? outcome.error.code : job.status));
  }
  const endedAt = outcome?.timings.finishedAt ?? Date.now();
  endWithPhases(span, [["queue wait", job.createdAt], ...enginePhases(outcome)], endedAt);
}

/** A row is a trace of its own, linked to its batch's: no viewer can open one trace of a million rows. */
export function traceRow(row: Work & { batchId?: string; line: number; outcome: Outcome }): void {
  const { outcome } = row;
  const batch = spanContextOf(row.trace);
  const options = {
    kind: SpanKind.CONSUMER,
    startTime: outcome.timings.submittedAt,
    links: batch ? [{ context: batch }] : [],
  };
  const span = tracer.startSpan(`${operationNameOf(row)} ${row.model}`, options, ROOT_CONTEXT);
  if (!span.isRecording()) return;
  span.setAttributes({
    ...attributesOf(row),
    [PLATEAU.batchId]: row.batchId,
    [PLATEAU.rowLine]: row.line,
    [PLATEAU.status]: outcome.status,
  });
  if (outcome.status === "failed") markFailed(span, outcome.error.code);
  endWithPhases(span, enginePhases(outcome), outcome.timings.finishedAt);
}

/** Runs one webhook attempt in its subject's trace. Only the host is recorded, as a path may hold a token. */
export async function traceDelivery<T extends { statusCode: number | null; failure: string | null }>(
  delivery: { kind: "job" | "batch"; id: string; trace?: TraceContext; host: string; attempt: number },
  post: (context: TraceContext | undefined) => Promise<T>,
): Promise<T> {
  const attributes = {
    [ID_ATTRIBUTE[delivery.kind]]: delivery.id,
    [PLATEAU.webhookAttempt]: delivery.attempt,
    [SERVER_ADDRESS]: delivery.host,
  };
  const span = tracer.startSpan("webhook", { kind: SpanKind.CLIENT, attributes }, contextOf(delivery.trace));
  try {
    const answer = await post(traceContextOf(span));
    if (answer.statusCode !== null) span.setAttribute(HTTP_STATUS, answer.statusCode);
    if (answer.failure !== null) markFailed(span, answer.failure);
    return answer;
  } finally {
    span.end();
  }
}
