// A first-in, first-out semaphore that counts bytes, or any other weight. A weight over the capacity enters alone.

interface Waiter {
  weight: number;
  enter(share: Disposable): void;
}

export class Gate {
  readonly #urgent = new Set<Waiter>();
  readonly #ordinary = new Set<Waiter>();
  #used = 0;

  constructor(readonly capacity: number) {}

  get idle(): boolean {
    return this.#used === 0;
  }

  /** The most that a newcomer could take without waiting, while others are inside. */
  get free(): number {
    return this.#next ? 0 : Math.max(0, this.capacity - this.#used);
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  async pass<T>(weight: number, action: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    using share = this.tryEnter(weight) ?? (await this.enter(weight, signal));
    return share && (await action());
  }

  /**
   * A share of the capacity, which disposing gives back. Undefined if `signal` aborts first.
   * An `urgent` caller goes ahead of every waiter that is not urgent.
   */
  async enter(
    weight: number,
    signal?: AbortSignal,
    { urgent = false } = {},
  ): Promise<Disposable | undefined> {
    if (signal?.aborted) return undefined;
    return this.tryEnter(weight) ?? this.#wait(urgent ? this.#urgent : this.#ordinary, weight, signal);
  }

  /** A share, if nobody waits and the weight fits. */
  tryEnter(weight: number): Disposable | undefined {
    return !this.#next && this.#fits(weight) ? this.#share(weight) : undefined;
  }

  get #next(): Waiter | undefined {
    return (this.#urgent.size > 0 ? this.#urgent : this.#ordinary).values().next().value;
  }

  #fits(weight: number): boolean {
    return this.idle || this.#used + weight <= this.capacity;
  }

  #share(weight: number): Disposable {
    this.#used += weight;
    let unreturned = weight;
    return {
      [Symbol.dispose]: () => {
        this.#used -= unreturned;
        unreturned = 0;
        this.#admitWaiters();
      },
    };
  }

  #wait(line: Set<Waiter>, weight: number, signal?: AbortSignal) {
    return new Promise<Disposable | undefined>((resolve) => {
      const enter = (share?: Disposable) => {
        line.delete(waiter);
        signal?.removeEventListener("abort", giveUp);
        resolve(share);
      };
      const giveUp = () => {
        enter();
        this.#admitWaiters();
      };
      const waiter = { weight, enter };
      line.add(waiter);
      signal?.addEventListener("abort", giveUp);
      this.#admitWaiters();
    });
  }

  /** Nobody passes the first waiter, so a heavy waiter cannot starve. */
  #admitWaiters(): void {
    for (let next = this.#next; next && this.#fits(next.weight); next = this.#next)
      next.enter(this.#share(next.weight));
  }
}
