// Runs open-close.js, and sums up its readings.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { median } from "../../bench/median.js";

/** Left alone, V8 doubles its young generation up to 32 MiB at moments of its own, which would drown a small leak. */
const FIXED_YOUNG_GENERATION = "--max-semi-space-size=1";

export async function openAndClose(model, rounds) {
  const args = [FIXED_YOUNG_GENERATION, join(import.meta.dirname, "open-close.js"), model, String(rounds)];
  const readings = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
  // A reading is a few MiB too high if one of V8's threads happens to be compiling.
  const growthOf = (name) => median(readings.slice(-3).map((reading) => reading[name])) - readings[0][name];
  return {
    readings,
    growth: growthOf("closed"),
    /** Outside V8's heap, whose uncollected garbage is most of `growth`. */
    nativeGrowth: growthOf("native"),
    leastReturned: Math.min(...readings.map(({ open, closed }) => open - closed)),
  };
}
