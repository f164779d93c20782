// Shares the sender among receivers. Each may have only a few attempts in flight, and earns more by answering, so
// one that hangs holds a single lane however many events it is owed. The rest wait their turn in Redis.

const FIRST_LANES = 2;
const MOST_LANES = 16;
const SHORTEST_WAIT_MS = 20;
// The longest wait in a new line, and in any.
const FIRST_HORIZON_MS = 1000;
const LAST_HORIZON_MS = 300_000;
const MOST_RECEIVERS = 4096;

interface Receiver {
  lanes: number;
  inFlight: number;
  /** How long its last attempt took. */
  paceMs: number;
  /** When an attempt last began or ended. */
  movedAt: number;
  /** The last turn that was handed out. */
  lastTurnAt: number;
  /** When events began to wait, and when the last of them comes back. */
  line: { since: number; until: number };
}

export type Turn = { leave(timedOut: boolean): void } | { comeBackAt: number };

export class Lanes {
  private readonly receivers = new Map<string, Receiver>();

  constructor(
    private readonly clock: () => number = Date.now,
    private readonly random: () => number = Math.random,
  ) {}

  enter(origin: string): Turn {
    const now = this.clock();
    const receiver = this.receiverAt(origin);
    if (receiver.inFlight >= receiver.lanes) return { comeBackAt: nextTurn(receiver, now, this.random) };
    receiver.inFlight++;
    receiver.movedAt = now;
    return {
      leave: (timedOut) => {
        receiver.inFlight--;
        receiver.movedAt = this.clock();
        receiver.paceMs = receiver.movedAt - now;
        receiver.lanes = timedOut ? 1 : Math.min(MOST_LANES, receiver.lanes + 1);
        // Turns that were spaced for a receiver in trouble should not hold up new events once it answers.
        if (!timedOut && receiver.inFlight === 0) receiver.lastTurnAt = receiver.line.until = 0;
      },
    };
  }

  /** The map is kept in order of use, so that the receiver it forgets is the one longest unheard of. */
  private receiverAt(origin: string): Receiver {
    const line = { since: 0, until: 0 };
    const fresh = { lanes: FIRST_LANES, inFlight: 0, paceMs: 0, movedAt: 0, lastTurnAt: 0, line };
    const receiver = this.receivers.get(origin) ?? fresh;
    this.receivers.delete(origin);
    this.receivers.set(origin, receiver);
    if (this.receivers.size > MOST_RECEIVERS) this.receivers.delete(this.receivers.keys().next().value ?? "");
    return receiver;
  }
}

/**
 * Turns are spaced at the receiver's own pace, so a long line comes back one by one and not as a crowd. That pace
 * may come from one slow moment, so no event is put off for longer than the line has stood.
 */
function nextTurn(receiver: Receiver, now: number, random: () => number): number {
  const { line } = receiver;
  if (now >= line.until) line.since = now;
  const horizonMs = Math.min(LAST_HORIZON_MS, Math.max(FIRST_HORIZON_MS, now - line.since));
  const paceMs = Math.max(receiver.paceMs, now - receiver.movedAt);
  let turnAt = Math.max(receiver.lastTurnAt, now + SHORTEST_WAIT_MS) + paceMs / receiver.lanes;
  if (turnAt <= now + horizonMs) receiver.lastTurnAt = turnAt;
  else turnAt = now + horizonMs * (1 + random()) * 0.5;
  line.until = Math.max(line.until, turnAt);
  return Math.ceil(turnAt);
}
