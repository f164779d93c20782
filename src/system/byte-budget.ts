// A part of a process's memory plan. Work reserves its bytes before it allocates them, and waits its turn for them.
import { Gate, type Rank } from "./gate.js";

/** The share of a budget that only small reservations may use, so that they never wait behind large ones. */
const SMALL_LANE = 1 / 11;
const SMALL_IN_LANE = 32;

export class ByteBudget {
  readonly #small: Gate;
  readonly #large: Gate;

  constructor(bytes: number) {
    this.#small = new Gate(Math.floor(bytes * SMALL_LANE));
    this.#large = new Gate(bytes - this.#small.capacity);
  }

  /** Disposing gives the bytes back. Undefined if `signal` aborts first. */
  async reserve(bytes: number, signal?: AbortSignal, rank?: Rank): Promise<Disposable | undefined> {
    if (bytes > this.#small.capacity / SMALL_IN_LANE) return this.#large.enter(bytes, signal, rank);
    const share = this.#small.tryEnter(bytes, rank) ?? this.#large.tryEnter(bytes, rank);
    return share ?? this.#small.enter(bytes, signal, rank);
  }
}
