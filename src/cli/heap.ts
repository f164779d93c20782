// Keeps a service process's JavaScript heap near what it really holds.
import { setFlagsFromString } from "node:v8";

export function boundHeap(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=20");
}
