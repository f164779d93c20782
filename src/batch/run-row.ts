// Runs one row on an engine. The batch command and the workers both come this way.
import type { Runner, RunOptions } from "../runner/runner.js";
import { traceRow } from "../telemetry/spans.js";
import type { TraceContext } from "../telemetry/trace-context.js";
import type { FinalOutcome, ReadyRow } from "./row.js";

/**
 * Behind every job of their owner, even at BullMQ's last priority, 2^21. Rows do not starve, because the engine admits the request
 * that has waited longest once eight later ones have passed it (native/core/waiting_line.h).
 */
const ROW_PRIORITY = 2 ** 22;

/** A row waits for each that runs, so that no slot stands empty while a result is saved. */
export function rowsInFlight(slots: number): number {
  return Math.max(2 * slots, 8);
}

interface RowOptions extends Pick<RunOptions, "prefixScope" | "hold" | "owner"> {
  batchId?: string;
  trace?: TraceContext;
}

/** The row is still pending if this gives nothing, as after a cancel, or throws, as when no engine will load. */
export async function runRow(
  runner: Pick<Runner, "model" | "run">,
  { request, line }: ReadyRow,
  signal: AbortSignal,
  { prefixScope, hold, owner, ...batch }: RowOptions,
): Promise<FinalOutcome | undefined> {
  const outcome = await runner.run(request, {
    signal,
    prefixScope,
    hold,
    owner,
    priority: ROW_PRIORITY,
  });
  if (outcome.status === "cancelled") return undefined;
  if (outcome.status === "failed" && outcome.error.status === 503) throw outcome.error;
  const model = request.body.model ?? runner.model.name;
  traceRow({ url: request.url, model, status: outcome.status, line, outcome, ...batch });
  return outcome;
}
