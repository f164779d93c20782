// W3C trace context as plain JSON, which is how a trace crosses Redis from one process to the next.
// The SDK's own propagator is not used, because a process with tracing off would then have to load it.
import {
  type Context,
  createTraceState,
  isSpanContextValid,
  ROOT_CONTEXT,
  type Span,
  type SpanContext,
  trace,
} from "@opentelemetry/api";

/** The name of our instrumentation scope. */
export const SCOPE = "plateau";

export interface TraceContext {
  traceparent: string;
  tracestate?: string;
}

/** Request headers, or a stored context. Neither is trusted to be well formed. */
export type Carrier = { traceparent?: unknown; tracestate?: unknown } | Record<string, unknown>;

// Only version 00 is known to end after its flags.
const TRACEPARENT = /^(?!ff|00.{54})[\da-f]{2}-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})(?:-.*)?$/;

export function spanContextOf(carrier: Carrier | undefined): SpanContext | undefined {
  const { traceparent, tracestate } = carrier ?? {};
  const [, traceId, spanId, flags] = (typeof traceparent === "string" && TRACEPARENT.exec(traceparent)) || [];
  if (!traceId || !spanId || !flags) return undefined;
  const found: SpanContext = { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true };
  if (typeof tracestate === "string") found.traceState = createTraceState(tracestate);
  return isSpanContextValid(found) ? found : undefined;
}

/** bullmq-otel stores the producer's context with a job, as the JSON of its headers. */
export function parseCarrier(json: string | undefined): Carrier | undefined {
  try {
    return json === undefined ? undefined : JSON.parse(json);
  } catch {
    return undefined;
  }
}

export function contextOf(carrier: Carrier | undefined): Context {
  const parent = spanContextOf(carrier);
  return parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT;
}

/** With tracing off, a span stands for its parent, so the caller's context still passes through. */
export function traceContextOf(span: Span): TraceContext | undefined {
  const context = span.spanContext();
  if (!isSpanContextValid(context)) return undefined;
  const flags = context.traceFlags.toString(16).padStart(2, "0");
  const traceparent = `00-${context.traceId}-${context.spanId}-${flags}`;
  const tracestate = context.traceState?.serialize();
  return tracestate ? { traceparent, tracestate } : { traceparent };
}
