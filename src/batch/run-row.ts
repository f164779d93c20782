// Runs one row on the batch command's own engine. Workers run theirs at the same priority, and as many at once.
import type { Runner, RunOptions } from "../runner/runner.js";
import { traceRow } from "../telemetry/spans.js";
import type { FinalOutcome, ReadyRow } from "./row.js";

/**
 * Behind every job of their owner, even at BullMQ's last priority, 2^21. Rows do not starve, because the engine admits the request
 * that has waited longest once eight later ones have passed it (native/core/waiting_line.h).
 */
export const ROW_PRIORITY = 2 ** 22;

/** A row waits for each that runs, so that no slot stands empty while a result is saved. */
export function rowsInFlight(slots: number): number {
  return Math.max(2 * slots, 8);
}

/** The row is still pending if this gives nothing, as after a cancel, or throws, as when no engine will load. */
export async function runRow(
  runner: Pick<Runner, "model" | "run">,
  { request, line }: ReadyRow,
  signal: AbortSignal,
  { prefixScope }: Pick<RunOptions, "prefixScope">,
): Promise<FinalOutcome | undefined> {
  const outcome = await runner.run(request, { signal, prefixScope, priority: ROW_PRIORITY });
  if (outcome.status === "cancelled") return undefined;
  if (outcome.status === "failed" && outcome.error.status === 503) throw outcome.error;
  const model = request.body.model ?? runner.model.name;
  traceRow({ url: request.url, model, status: outcome.status, line, outcome });
  return outcome;
}
