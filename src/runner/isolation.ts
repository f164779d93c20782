// Finds the request that is to blame for a fault. Requests share an engine, so a crash, a hang or a failed step may be
// any one's doing. Each suspect runs again with the engine to itself, and fails only if the fault comes back then.
import { PlateauError } from "../protocol/errors.js";
import type { InferenceRequest } from "../protocol/request.js";
import { Gate } from "../system/gate.js";
import { type AttemptOptions, CANCELLED, failure, type Milestones, outcomeOf } from "./attempt.js";
import { Reservation } from "./reservation.js";
import type { Attempt, Outcome, RunOptions } from "./runner.js";

/** A suspect fails after this many faults while it ran alone, whether they ended an engine or a whole worker. */
export const MOST_FAULTS_ALONE = 3;

export type LockMode = "exclusive" | "shared";

/** A readers-writer lock on one engine. An exclusive caller goes ahead of the shared callers that wait. */
export class EngineLock extends Gate {
  constructor() {
    super(2 ** 32);
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  take<T>(mode: LockMode, action: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    return mode === "shared" ? this.pass(1, action, signal) : this.pass(this.capacity, action, signal, true);
  }
}

/** The engine's process ended under a request. */
export class EngineFault extends PlateauError {}

export const engineClosed = () => new PlateauError(503, "engine_closed", "The engine has been closed.");

const isEngineFault = (error: PlateauError) => error instanceof EngineFault || error.code === "engine_error";

/** A guilty request causes the same fault each time. SIGKILL comes from outside, so it proves less. */
function isRepeated(fault: PlateauError, previous: PlateauError | undefined): boolean {
  return fault.code === previous?.code && !fault.message.includes("SIGKILL");
}

/** Attempts the request until it ends without a fault of the engine, or is proved to cause the fault. */
export async function runIsolatingFaults(
  lock: EngineLock,
  request: InferenceRequest,
  options: RunOptions,
  attemptWith: (options: AttemptOptions) => Promise<Attempt>,
): Promise<Outcome> {
  using ownReservation = new Reservation();
  const { signal, reservation = ownReservation, hasEngineLock } = options;
  const milestones: Milestones = { submittedAt: Date.now() };
  const run = () => attemptWith({ ...options, reservation, milestones }).catch(failure);
  // A stream starts over only if its caller is ready for that.
  const canRestart = !request.body?.stream || !options.onChunk || options.onRestart;
  let mode: LockMode = hasEngineLock ? "exclusive" : "shared";
  let previous: PlateauError | undefined;
  let faultsAlone = 0;
  for (let attempts = 1; ; attempts++) {
    const attempt = (await (hasEngineLock ? run() : lock.take(mode, run, signal))) ?? CANCELLED;
    if (attempt.status === "completed") return outcomeOf(attempt, milestones, attempts);
    // The requests that have the lock may be waiting for these bytes.
    reservation[Symbol.dispose]();
    if (attempt.status === "cancelled" || attempt.error.code === "engine_closed" || signal?.aborted)
      return outcomeOf({ ...CANCELLED, memory: attempt.memory }, milestones, attempts);
    const { error } = attempt;
    const isGuilty =
      mode === "exclusive" && (++faultsAlone === MOST_FAULTS_ALONE || isRepeated(error, previous));
    if (!isEngineFault(error) || isGuilty || !canRestart) return outcomeOf(attempt, milestones, attempts);
    previous = error;
    // A request that had not started is unlikely to be the cause, so it runs alone only after a second fault.
    if (milestones.admittedAt !== undefined || attempts > 1) mode = "exclusive";
    delete milestones.firstTokenAt;
    options.onRestart?.();
  }
}
