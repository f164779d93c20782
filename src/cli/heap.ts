// Keeps a service process's JavaScript heap near what it really holds.
import { setFlagsFromString } from "node:v8";

/** The young generation stays at the size that it has now. */
const stopYoungGrowth = () => setFlagsFromString("--semi-space-growth-factor=1");

export function boundHeap(): void {
  stopYoungGrowth();
  // V8 raises that factor again, for the whole process, whenever it makes a heap for a new thread.
  process.on("worker", (thread) => thread.once("online", stopYoungGrowth).once("exit", stopYoungGrowth));
  // By default V8 lets garbage grow to several times the live heap before it collects.
  setFlagsFromString("--heap-growing-percent=20");
  // Otherwise V8 returns a burst's memory only once allocation stops, and timers never let it.
  setFlagsFromString("--optimize-for-size");
}
