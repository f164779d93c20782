// A process's memory, as the kernel sees it.
import { readFileSync } from "node:fs";

export interface ProcessMemory {
  /** Everything resident or swapped out, mapped files included. */
  rssBytes: number;
  /** The part that no file backs: where a leak shows. */
  rssAnonBytes: number;
  peakRssBytes: number;
}

/** Null if the process is gone, or the system has no /proc. */
export function readProcessMemory(pid: number): ProcessMemory | null {
  let status: string;
  try {
    status = readFileSync(`/proc/${pid}/status`, "latin1");
  } catch {
    return null;
  }
  const bytes = (field: string) =>
    1024 * Number(new RegExp(`^${field}:\\s+(\\d+)`, "m").exec(status)?.[1] ?? 0);
  if (bytes("VmRSS") === 0) return null;
  return {
    rssBytes: bytes("VmRSS") + bytes("VmSwap"),
    rssAnonBytes: bytes("RssAnon") + bytes("VmSwap"),
    peakRssBytes: bytes("VmHWM"),
  };
}
