// When to try a failed delivery again.
import type { PostResult } from "./http-client.js";

const JITTER = 0.1;
const GONE = 410;

/** Retry-After holds seconds or a date. Anything else asks for nothing. */
function requestedWaitMs(header: string | undefined, now: number): number {
  if (!header) return 0;
  const waitMs = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - now;
  return Number.isNaN(waitMs) ? 0 : waitMs;
}

export interface RetryState {
  scheduleMs: readonly number[];
  /** Attempts made, the failed one included. */
  attempts: number;
  now: number;
  /** When the subject is erased, after which there is nothing to send. */
  expiresAt: number;
}

/** Milliseconds since the epoch, or null to stop. */
export function nextAttemptAt(answer: PostResult, state: RetryState, random = Math.random): number | null {
  const stepMs = state.scheduleMs[state.attempts - 1];
  const isPermanent = answer.statusCode === GONE || answer.failure === "invalid_url";
  if (answer.failure === null || isPermanent || stepMs === undefined) return null;
  const waitMs = Math.max(stepMs, requestedWaitMs(answer.retryAfter, state.now));
  // Jitter only lengthens the wait, so it cannot undercut Retry-After.
  const at = state.now + Math.ceil(waitMs * (1 + JITTER * random()));
  return at < state.expiresAt ? at : null;
}
