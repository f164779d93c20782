// A timer loop whose turns never overlap.
import { setTimeout as sleep } from "node:timers/promises";

/** Sleeps before each turn. It resolves once `signal` has aborted and the last turn has ended. */
export async function repeat(intervalMs: number, signal: AbortSignal, action: () => unknown): Promise<void> {
  while (await sleep(intervalMs, true, { signal }).catch(() => false)) await action();
}
