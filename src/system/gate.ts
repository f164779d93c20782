// A first-in, first-out semaphore that counts bytes, or any other weight. One action that is over the capacity runs alone.

interface Waiter {
  weight: number;
  enter(): void;
}

export class Gate {
  readonly #waiters = new Set<Waiter>();
  #used = 0;

  constructor(readonly capacity: number) {}

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  async pass<T>(weight: number, action: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    if (this.#waiters.size === 0 && this.#fits(weight)) this.#used += weight;
    else if (!(await this.#wait(weight, signal))) return undefined;
    try {
      return await action();
    } finally {
      this.#used -= weight;
      this.#admitWaiters();
    }
  }

  #fits(weight: number): boolean {
    return this.#used === 0 || this.#used + weight <= this.capacity;
  }

  #wait(weight: number, signal?: AbortSignal): Promise<boolean> {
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
      const waiter = { weight, enter };
      this.#waiters.add(waiter);
      signal?.addEventListener("abort", leave, { once: true });
    });
  }

  #admitWaiters(): void {
    for (const waiter of this.#waiters) {
      if (!this.#fits(waiter.weight)) return;
      this.#used += waiter.weight;
      this.#waiters.delete(waiter);
      waiter.enter();
    }
  }
}
