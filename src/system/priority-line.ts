// One owner's waiters, by priority and then by arrival. It is the engine's rule (native/core/waiting_line.h), so that
// a gate before the engine does not undo the order inside it.

/** The oldest waiter goes next once this many later ones have gone before it. */
const MOST_OVERTAKES = 8;

const first = <T>(items: Set<T> | undefined) => items?.values().next().value;

export class PriorityLine<Waiter extends { priority: number }> {
  readonly #byArrival = new Set<Waiter>();
  readonly #byPriority = new Map<number, Set<Waiter>>();
  #overtakes = 0;

  get size(): number {
    return this.#byArrival.size;
  }

  /** A waiter of negative priority is urgent, and not even the oldest goes before it. */
  get next(): Waiter | undefined {
    const soonest = Math.min(...this.#byPriority.keys());
    const isOldestDue = this.#overtakes >= MOST_OVERTAKES && soonest >= 0;
    return first(isOldestDue ? this.#byArrival : this.#byPriority.get(soonest));
  }

  add(waiter: Waiter): void {
    this.#byArrival.add(waiter);
    this.#byPriority.set(waiter.priority, (this.#byPriority.get(waiter.priority) ?? new Set()).add(waiter));
  }

  /** For a waiter whose turn has come. */
  take(waiter: Waiter): void {
    this.#overtakes = waiter === first(this.#byArrival) ? 0 : this.#overtakes + 1;
    this.delete(waiter);
  }

  delete(waiter: Waiter): void {
    this.#byArrival.delete(waiter);
    const equals = this.#byPriority.get(waiter.priority);
    if (equals?.delete(waiter) && equals.size === 0) this.#byPriority.delete(waiter.priority);
  }
}
