// Runs open-close.js, and sums up its readings.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";

/** Left alone, V8 doubles its young generation up to 32 MiB at moments of its own, which would drown a small leak. */
const FIXED_YOUNG_GENERATION = "--max-semi-space-size=1";

export async function openAndClose(model, rounds) {
  const args = [FIXED_YOUNG_GENERATION, join(import.meta.dirname, "open-close.js"), model, String(rounds)];
  const readings = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
  return {
    readings,
    growth: readings.at(-1).closed - readings[0].closed,
    leastReturned: Math.min(...readings.map(({ open, closed }) => open - closed)),
  };
}
