// A first-in, first-out semaphore that counts bytes. One action that is over the capacity runs alone.

interface Waiter {
  bytes: number;
  enter(): void;
}

export class Gate {
  readonly #waiters = new Set<Waiter>();
  #usedBytes = 0;

  constructor(readonly capacityBytes: number) {}

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  async pass<T>(bytes: number, action: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    if (this.#waiters.size === 0 && this.#fits(bytes)) this.#usedBytes += bytes;
    else if (!(await this.#wait(bytes, signal))) return undefined;
    try {
      return await action();
    } finally {
      this.#usedBytes -= bytes;
      this.#admitWaiters();
    }
  }

  #fits(bytes: number): boolean {
    return this.#usedBytes === 0 || this.#usedBytes + bytes <= this.capacityBytes;
  }

  #wait(bytes: number, signal?: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const leave = () => {
        this.#waiters.delete(waiter);
        this.#admitWaiters();
        resolve(false);
      };
      const enter = () => {
        signal?.removeEventListener("abort", leave);
        resolve(true);
      };
      const waiter = { bytes, enter };
      this.#waiters.add(waiter);
      signal?.addEventListener("abort", leave, { once: true });
    });
  }

  #admitWaiters(): void {
    for (const waiter of this.#waiters) {
      if (!this.#fits(waiter.bytes)) return;
      this.#usedBytes += waiter.bytes;
      this.#waiters.delete(waiter);
      waiter.enter();
    }
  }
}
