// An adaptive concurrency limit for each receiver, as in TCP's slow start: an answer raises it by one, a sign of
// overload halves it, and a timeout drops it to 1. So a receiver that hangs holds one attempt, and its other events
// wait in Redis.

const INITIAL_LIMIT = 2;
const MAX_LIMIT = 16;
const MIN_DELAY_MS = 20;
/** The cap on a postponed event's delay is the age of the receiver's backlog, within these bounds. */
const MIN_DELAY_CAP_MS = 1000;
const MAX_DELAY_CAP_MS = 300_000;
const MAX_RECEIVERS = 4096;

interface Receiver {
  limit: number;
  inFlight: number;
  lastDurationMs: number;
  /** When an attempt last began or ended. */
  lastActivityAt: number;
  /** The time that the last evenly spaced event was postponed to. */
  lastRetryAt: number;
  /** When events began to be postponed, and when the last of them is due. */
  backlog: { since: number; until: number };
}

/** How an attempt ended, as far as that shows the receiver's load. */
export type Load = "normal" | "overloaded" | "timed-out";

const NEXT_LIMIT: Record<Load, (limit: number) => number> = {
  normal: (limit) => Math.min(MAX_LIMIT, limit + 1),
  overloaded: (limit) => Math.ceil(limit / 2),
  "timed-out": () => 1,
};

/** Either permission to make an attempt now, or the time to ask again. */
export type Admission = { release(load: Load): void } | { retryAt: number };

export class ReceiverLimiter {
  private readonly receivers = new Map<string, Receiver>();

  constructor(
    private readonly clock: () => number = Date.now,
    private readonly random: () => number = Math.random,
  ) {}

  acquire(origin: string): Admission {
    const now = this.clock();
    const receiver = this.receiverAt(origin);
    if (receiver.inFlight >= receiver.limit) return { retryAt: postpone(receiver, now, this.random) };
    receiver.inFlight++;
    receiver.lastActivityAt = now;
    return {
      release: (load) => {
        receiver.inFlight--;
        receiver.lastActivityAt = this.clock();
        receiver.lastDurationMs = receiver.lastActivityAt - now;
        receiver.limit = NEXT_LIMIT[load](receiver.limit);
        if (load !== "normal" || receiver.inFlight > 0) return;
        // The receiver has recovered, so new events need not queue behind those that were postponed.
        receiver.lastRetryAt = 0;
        receiver.backlog.until = 0;
      },
    };
  }

  /** An LRU cache: a Map keeps its keys in the order in which they were set. */
  private receiverAt(origin: string): Receiver {
    const receiver = this.receivers.get(origin) ?? {
      limit: INITIAL_LIMIT,
      inFlight: 0,
      lastDurationMs: 0,
      lastActivityAt: 0,
      lastRetryAt: 0,
      backlog: { since: 0, until: 0 },
    };
    this.receivers.delete(origin);
    this.receivers.set(origin, receiver);
    if (this.receivers.size > MAX_RECEIVERS) this.receivers.delete(this.receivers.keys().next().value ?? "");
    return receiver;
  }
}

/**
 * Spaces postponed events at the rate at which the receiver finishes attempts, so they do not all return at once.
 * One slow attempt would make that rate far too low, so the delay has a cap, which grows with the backlog's age.
 * An event that would pass the cap gets a random delay from half of the cap to all of it.
 */
function postpone(receiver: Receiver, now: number, random: () => number): number {
  const { backlog } = receiver;
  if (now >= backlog.until) backlog.since = now;
  const capMs = Math.min(MAX_DELAY_CAP_MS, Math.max(MIN_DELAY_CAP_MS, now - backlog.since));
  const attemptMs = Math.max(receiver.lastDurationMs, now - receiver.lastActivityAt);
  let retryAt = Math.max(receiver.lastRetryAt, now + MIN_DELAY_MS) + attemptMs / receiver.limit;
  if (retryAt <= now + capMs) receiver.lastRetryAt = retryAt;
  else retryAt = now + capMs * (1 + random()) * 0.5;
  backlog.until = Math.max(backlog.until, retryAt);
  return Math.ceil(retryAt);
}
