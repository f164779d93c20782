// A semaphore that counts bytes, or any other weight. A weight over the capacity enters alone.
// It knows nothing of owners: they take turns at a worker's intake and in the engine.

interface Waiter {
  weight: number;
  enter(share: Disposable): void;
}

export class Gate {
  readonly #urgent = new Set<Waiter>();
  readonly #ordinary = new Set<Waiter>();
  #used = 0;
  #overtakes = 0;

  /** Waiters enter in the order that they came, except that up to `mostOvertakes` lighter ones may pass the oldest. */
  constructor(
    readonly capacity: number,
    private readonly mostOvertakes = 0,
  ) {}

  get idle(): boolean {
    return this.#used === 0;
  }

  /** The most that a newcomer could take without waiting, while others are inside. */
  get free(): number {
    return this.#oldest ? 0 : Math.max(0, this.capacity - this.#used);
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. An `urgent` caller passes those that are not. */
  async pass<T>(
    weight: number,
    action: () => Promise<T>,
    signal?: AbortSignal,
    urgent = false,
  ): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    using share =
      this.tryEnter(weight) ?? (await this.#wait(urgent ? this.#urgent : this.#ordinary, weight, signal));
    return share && (await action());
  }

  /** A share of the capacity, which disposing gives back. Undefined if `signal` aborts first. */
  async enter(weight: number, signal?: AbortSignal): Promise<Disposable | undefined> {
    if (signal?.aborted) return undefined;
    return this.tryEnter(weight) ?? this.#wait(this.#ordinary, weight, signal);
  }

  /** A share, if nobody waits and the weight fits. */
  tryEnter(weight: number): Disposable | undefined {
    return !this.#oldest && this.#fits(weight) ? this.#share(weight) : undefined;
  }

  get #oldest(): Waiter | undefined {
    return (this.#urgent.size > 0 ? this.#urgent : this.#ordinary).values().next().value;
  }

  get #next(): Waiter | undefined {
    let next = this.#oldest;
    if (!next || this.#urgent.size > 0 || this.#overtakes >= this.mostOvertakes) return next;
    for (const waiter of this.#ordinary) if (waiter.weight < next.weight) next = waiter;
    return next;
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

  #admitWaiters(): void {
    for (let next = this.#next; next && this.#fits(next.weight); next = this.#next) {
      this.#overtakes = next === this.#oldest ? 0 : this.#overtakes + 1;
      next.enter(this.#share(next.weight));
    }
  }
}
