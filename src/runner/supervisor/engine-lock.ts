// A readers-writer lock on the engine. Jobs share it, and an exclusive request goes ahead of those that wait.

export type LockMode = "exclusive" | "shared";

interface Waiter {
  enter(): void;
}

export class EngineLock {
  readonly #waiting = { exclusive: new Set<Waiter>(), shared: new Set<Waiter>() };
  #inside = 0;
  #taken = false;

  get idle(): boolean {
    return this.#inside === 0;
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  async take<T>(mode: LockMode, action: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    if (this.#isOpen(mode)) this.#enter(mode);
    else if (!(await this.#wait(mode, signal))) return undefined;
    try {
      return await action();
    } finally {
      this.#inside--;
      this.#taken = false;
      this.#admitWaiters();
    }
  }

  #isOpen(mode: LockMode): boolean {
    return mode === "exclusive" ? this.idle : !this.#taken && this.#waiting.exclusive.size === 0;
  }

  #enter(mode: LockMode): void {
    this.#inside++;
    this.#taken = mode === "exclusive";
  }

  #wait(mode: LockMode, signal?: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const settle = (entered: boolean) => {
        signal?.removeEventListener("abort", giveUp);
        this.#waiting[mode].delete(waiter);
        resolve(entered);
      };
      const giveUp = () => {
        settle(false);
        this.#admitWaiters();
      };
      const waiter = { enter: () => settle(true) };
      this.#waiting[mode].add(waiter);
      signal?.addEventListener("abort", giveUp);
    });
  }

  #admitWaiters(): void {
    for (const mode of ["exclusive", "shared"] as const) {
      for (const waiter of this.#waiting[mode]) {
        if (!this.#isOpen(mode)) return;
        this.#enter(mode);
        waiter.enter();
      }
    }
  }
}
