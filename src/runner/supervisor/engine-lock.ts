// Who may use the engine now: many jobs together, or one party alone. Those who need it alone go first.

export type Company = "alone" | "together";

interface Waiter {
  enter(): void;
}

export class Turns {
  readonly #waiting = { alone: new Set<Waiter>(), together: new Set<Waiter>() };
  #inside = 0;
  #taken = false;

  get idle(): boolean {
    return this.#inside === 0;
  }

  /** Gives undefined, without running `action`, if `signal` aborts first. */
  async take<T>(how: Company, action: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
    if (signal?.aborted) return undefined;
    if (this.#isOpen(how)) this.#enter(how);
    else if (!(await this.#wait(how, signal))) return undefined;
    try {
      return await action();
    } finally {
      this.#inside--;
      this.#taken = false;
      this.#advance();
    }
  }

  #isOpen(how: Company): boolean {
    return how === "alone" ? this.idle : !this.#taken && this.#waiting.alone.size === 0;
  }

  #enter(how: Company): void {
    this.#inside++;
    this.#taken = how === "alone";
  }

  #wait(how: Company, signal?: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const settle = (entered: boolean) => {
        signal?.removeEventListener("abort", giveUp);
        this.#waiting[how].delete(waiter);
        resolve(entered);
      };
      const giveUp = () => {
        settle(false);
        this.#advance();
      };
      const waiter = { enter: () => settle(true) };
      this.#waiting[how].add(waiter);
      signal?.addEventListener("abort", giveUp);
    });
  }

  #advance(): void {
    for (const how of ["alone", "together"] as const) {
      for (const waiter of this.#waiting[how]) {
        if (!this.#isOpen(how)) return;
        this.#enter(how);
        waiter.enter();
      }
    }
  }
}
