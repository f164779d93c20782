// Opens the files and batches of a replica, and erases those that are past their retention, and what kills have left.
import { errorCode, messageOf } from "../protocol/errors.js";
import { asOutage } from "../queue/outage.js";
import { repeat } from "../system/repeat.js";
import { Batches } from "./batches.js";
import { Catalog } from "./catalog.js";
import { findDue, takeScanTurn } from "./catalog-scripts.js";
import type { BatchFlags, HostedContext } from "./context.js";
import { Files } from "./files.js";
import { Quotas } from "./quotas.js";
import { scanStore } from "./store-scan.js";

const LONGEST_SWEEP_SPACING_MS = 60_000;
const LONGEST_SCAN_SPACING_MS = 3_600_000;
/** A write that has been silent for this many leases is taken to be a dead replica's. */
const SILENT_LEASES = 6;
const ERASED_AT_ONCE = 16;

type Basis = Pick<HostedContext, "redis" | "store" | "budget" | "retentionMs" | "owners" | "log">;

/** It reads nothing yet. */
export function openCatalog({ redis, store, budget, retentionMs, owners, log }: Basis, flags: BatchFlags) {
  const catalog: Catalog = new Catalog(redis, store, () => scanStore({ catalog, files, batches, log }));
  const context = { store, catalog, quotas: new Quotas(flags, budget.maxBytes, owners), retentionMs };
  const files = new Files(context, SILENT_LEASES * flags.batchLease);
  const batches = new Batches(context);
  return { catalog, files, batches };
}

/** Every replica erases what is due, and they take turns to scan the store for orphans. */
export async function sweep(context: HostedContext, flags: BatchFlags, signal?: AbortSignal): Promise<void> {
  const { catalog, files, batches, store, retentionMs } = context;
  while (!signal?.aborted) {
    const due = await catalog.run(findDue, { now: Date.now(), retentionMs, count: ERASED_AT_ONCE });
    if (due.length === 0) break;
    await Promise.all(due.map((id) => (id.startsWith("batch_") ? batches : files).erase(id)));
  }
  const everyMs = Math.min(LONGEST_SCAN_SPACING_MS, retentionMs);
  if (signal?.aborted || !(await catalog.run(takeScanTurn, { everyMs }))) return;
  const graceMs = Math.max(everyMs, SILENT_LEASES * flags.batchLease);
  await scanStore(context, Date.now() - graceMs);
  await store.sweepDrafts(graceMs);
}

export function keepSweeping(context: HostedContext, flags: BatchFlags, signal: AbortSignal): void {
  const report = (error: unknown) => {
    // The coordinator reports a wrong store.
    if (asOutage(error) || errorCode(error) === "wrong_store" || signal.aborted) return;
    context.log.warn(`Old files and batches cannot be erased now: ${messageOf(error)}`);
  };
  const spacingMs = Math.min(LONGEST_SWEEP_SPACING_MS, context.retentionMs / 2);
  void repeat(spacingMs, signal, () => sweep(context, flags, signal).catch(report));
}
