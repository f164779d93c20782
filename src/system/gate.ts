// A first-in, first-out semaphore that counts bytes, or any other weight. One action over the capacity runs alone.

interface Waiter {
  weight: number;
  enter(): void;
}

export class Gate {
  readonly #urgent = new Set<Waiter>();
  readonly #ordinary = new Set<Waiter>();
  #used = 0;

  constructor(readonly capacity: number) {}

  get idle(): boolean {
    return this.#used === 0;
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. `urgent` passes those that are not. */
  async pass<T>(
    weight: number,
    action: () => Promise<T>,
    signal?: AbortSignal,
    urgent = false,
  ): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    using share = this.tryEnter(weight) ?? (await this.enter(weight, signal, urgent));
    return share && (await action());
  }

  /** A share of the capacity, which disposing gives back. Undefined if `signal` aborts first. */
  async enter(weight: number, signal?: AbortSignal, urgent = false): Promise<Disposable | undefined> {
    if (signal?.aborted) return undefined;
    const share = this.tryEnter(weight);
    if (share) return share;
    const entered = await this.#wait(urgent ? this.#urgent : this.#ordinary, weight, signal);
    return entered ? this.#share(weight) : undefined;
  }

  /** A share, if that takes no waiting. */
  tryEnter(weight: number): Disposable | undefined {
    if (this.#urgent.size + this.#ordinary.size > 0 || !this.#fits(weight)) return undefined;
    this.#used += weight;
    return this.#share(weight);
  }

  #share(weight: number): Disposable {
    let held = weight;
    return {
      [Symbol.dispose]: () => {
        this.#used -= held;
        held = 0;
        this.#admitWaiters();
      },
    };
  }

  #fits(weight: number): boolean {
    return this.#used === 0 || this.#used + weight <= this.capacity;
  }

  #wait(line: Set<Waiter>, weight: number, signal?: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const leave = () => {
        line.delete(waiter);
        this.#admitWaiters();
        resolve(false);
      };
      const enter = () => {
        signal?.removeEventListener("abort", leave);
        resolve(true);
      };
      const waiter = { weight, enter };
      line.add(waiter);
      signal?.addEventListener("abort", leave, { once: true });
    });
  }

  #admitWaiters(): void {
    for (const line of [this.#urgent, this.#ordinary]) {
      for (const waiter of line) {
        if (!this.#fits(waiter.weight)) return;
        this.#used += waiter.weight;
        line.delete(waiter);
        waiter.enter();
      }
    }
  }
}
