// A readers-writer lock on the engine. Jobs share it, and an exclusive request goes ahead of those that wait.
import { Gate } from "../system/gate.js";

export type LockMode = "exclusive" | "shared";

export class EngineLock extends Gate {
  constructor() {
    super(2 ** 32);
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  take<T>(mode: LockMode, action: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    if (mode === "shared") return this.pass(1, action, signal);
    return this.pass(this.capacity, action, signal, { owner: "", priority: -1 });
  }
}
