// Keeps a service process's JavaScript heap near what it really holds.
import { setFlagsFromString } from "node:v8";

export function boundHeap(): void {
  // The young generation stays at the size that it has now.
  setFlagsFromString("--semi-space-growth-factor=1");
  // By default V8 lets garbage grow to several times the live heap before it collects.
  setFlagsFromString("--heap-growing-percent=20");
  // Otherwise V8 returns a burst's memory only once allocation stops, and timers never let it.
  setFlagsFromString("--optimize-for-size");
}
