// A part of a process's memory plan. Work reserves its bytes before it allocates them, and waits its turn for them.
import { Gate } from "./gate.js";

/** The share of a budget that only small reservations may use, so that they never wait behind large ones. */
const SMALL_LANE = 1 / 11;
const SMALL_IN_LANE = 32;
/** Among large reservations the smallest goes next, so that it need not wait out a backlog. The oldest cannot starve. */
const MOST_OVERTAKES = 8;

export class ByteBudget {
  readonly #small: Gate;
  readonly #large: Gate;

  constructor(bytes: number) {
    this.#small = new Gate(Math.floor(bytes * SMALL_LANE));
    this.#large = new Gate(bytes - this.#small.capacity, MOST_OVERTAKES);
  }

  /** The most that a large reservation could take without waiting. */
  get free(): number {
    return this.#large.free;
  }

  /** Disposing gives the bytes back. Undefined if `signal` aborts first. */
  async reserve(bytes: number, signal?: AbortSignal): Promise<Disposable | undefined> {
    if (bytes > this.#small.capacity / SMALL_IN_LANE) return this.#large.enter(bytes, signal);
    const share = this.#small.tryEnter(bytes) ?? this.#large.tryEnter(bytes);
    return share ?? this.#small.enter(bytes, signal);
  }
}
