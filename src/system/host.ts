// What this machine, or the container around this process, has to give.
import { readFileSync } from "node:fs";
import { availableParallelism, freemem, totalmem } from "node:os";

export interface HostMemory {
  freeBytes: number;
  /** A cgroup's limit, if there is one. */
  limitBytes: number | undefined;
}

export function hostMemory(): HostMemory {
  return { freeBytes: freemem(), limitBytes: process.constrainedMemory() || undefined };
}

/** How many compilers can run at once, when each takes a core and `compilerBytes` of memory. */
export function parallelCompilers(compilerBytes: number): number {
  const memoryBytes = Math.min(totalmem(), hostMemory().limitBytes ?? Number.POSITIVE_INFINITY);
  return Math.max(1, Math.min(availableParallelism(), Math.floor(memoryBytes / compilerBytes)));
}

function readSystemFile(path: string): string {
  try {
    return readFileSync(path, "latin1").trim();
  } catch {
    return "";
  }
}

/** One thread for each core. Matrix threads spin at barriers, so more than a CPU quota allows are ruinous. */
export function defaultThreads(): number {
  const logical = availableParallelism();
  const paired = logical > 4 && readSystemFile("/sys/devices/system/cpu/smt/active") === "1";
  const [quota, period] = readSystemFile("/sys/fs/cgroup/cpu.max").split(" ").map(Number);
  const allowed = quota && period ? quota / period : logical;
  return Math.max(1, Math.floor(Math.min(paired ? logical / 2 : logical, allowed)));
}
