// A semaphore that counts bytes, or any other weight. One action over the capacity runs alone.
// The owner who holds least goes next, and priority orders each owner's waiters. Among equals it is first in, first out.
import { PriorityLine } from "./priority-line.js";

/** Where a piece of work stands among the rest. */
export interface Rank {
  owner: string;
  /** Lower goes sooner, among one owner's work. */
  priority?: number;
}

const UNRANKED: Rank = { owner: "" };

interface Waiter {
  weight: number;
  priority: number;
  enter(share: Disposable): void;
}

/** It lasts while its owner holds something or waits. */
class Account {
  readonly line = new PriorityLine<Waiter>();
  readonly #heldByPriority = new Map<number, number>();

  constructor(readonly owner: string) {}

  /** What it holds at this priority or a sooner one. */
  held(latest = Number.POSITIVE_INFINITY): number {
    let sum = 0;
    for (const [priority, weight] of this.#heldByPriority) if (priority <= latest) sum += weight;
    return sum;
  }

  add(priority: number, weight: number): void {
    const sum = (this.#heldByPriority.get(priority) ?? 0) + weight;
    if (sum > 0) this.#heldByPriority.set(priority, sum);
    else this.#heldByPriority.delete(priority);
  }
}

export class Gate {
  /** The owner who entered last is last, so owners who hold the same take turns. */
  readonly #accounts = new Map<string, Account>();
  #used = 0;
  #waiters = 0;

  /**
   * The last `headroom` of the capacity is for an owner who holds little at that priority. So another owner, or a
   * sooner job, finds room without waiting for anyone to leave.
   */
  constructor(
    readonly capacity: number,
    private readonly headroom = 0,
  ) {}

  get idle(): boolean {
    return this.#used === 0;
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  async pass<T>(
    weight: number,
    action: () => Promise<T>,
    signal?: AbortSignal,
    rank?: Rank,
  ): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    using share = this.tryEnter(weight, rank) ?? (await this.enter(weight, signal, rank));
    return share && (await action());
  }

  /** A share of the capacity, which disposing gives back. Undefined if `signal` aborts first. */
  async enter(weight: number, signal?: AbortSignal, rank = UNRANKED): Promise<Disposable | undefined> {
    if (signal?.aborted) return undefined;
    return this.tryEnter(weight, rank) ?? this.#wait(weight, rank, signal);
  }

  /** A share, if nobody waits and it fits. */
  tryEnter(weight: number, { owner, priority = 0 } = UNRANKED): Disposable | undefined {
    if (this.#waiters > 0) return undefined;
    const account = this.#accounts.get(owner) ?? new Account(owner);
    return this.#fits(account, weight, priority) ? this.#share(account, weight, priority) : undefined;
  }

  #fits(account: Account, weight: number, priority: number): boolean {
    if (this.#used === 0 || this.#used + weight <= this.capacity - this.headroom) return true;
    const held = account.held(priority);
    return this.#used + weight <= this.capacity && (held === 0 || held + weight <= this.headroom);
  }

  #share(account: Account, weight: number, priority: number): Disposable {
    this.#accounts.delete(account.owner);
    this.#accounts.set(account.owner, account);
    this.#used += weight;
    account.add(priority, weight);
    let held = weight;
    return {
      [Symbol.dispose]: () => {
        this.#used -= held;
        account.add(priority, -held);
        held = 0;
        this.#afterLeaving(account.owner);
      },
    };
  }

  #wait(weight: number, { owner, priority = 0 }: Rank, signal?: AbortSignal) {
    const account = this.#accounts.get(owner) ?? new Account(owner);
    this.#accounts.set(owner, account);
    return new Promise<Disposable | undefined>((resolve) => {
      const giveUp = () => {
        account.line.delete(waiter);
        this.#waiters--;
        this.#afterLeaving(owner);
        resolve(undefined);
      };
      const enter = (share: Disposable) => {
        signal?.removeEventListener("abort", giveUp);
        resolve(share);
      };
      const waiter = { weight, priority, enter };
      account.line.add(waiter);
      this.#waiters++;
      signal?.addEventListener("abort", giveUp, { once: true });
      this.#admitWaiters();
    });
  }

  #afterLeaving(owner: string): void {
    const account = this.#accounts.get(owner);
    if (account?.held() === 0 && account.line.size === 0) this.#accounts.delete(owner);
    this.#admitWaiters();
  }

  /** Nobody passes the waiter whose turn it is, so a heavy one cannot starve. */
  #admitWaiters(): void {
    while (this.#waiters > 0) {
      const account = [...this.#accounts.values()]
        .filter(({ line }) => line.size > 0)
        .reduce((least, each) => (each.held() < least.held() ? each : least));
      const waiter = account.line.next as Waiter;
      if (!this.#fits(account, waiter.weight, waiter.priority)) return;
      account.line.take(waiter);
      this.#waiters--;
      waiter.enter(this.#share(account, waiter.weight, waiter.priority));
    }
  }
}
