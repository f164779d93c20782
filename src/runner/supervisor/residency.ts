// Decides which of a worker's models are loaded, when they do not all fit its budget.
//
// A model that has work waits in line. Room is made by the models that have been idle longest, and then by those that
// have been loaded longest. A swap costs a load, so an idle model stays as long as its own load took, in case more work
// comes, and a busy one has a turn of many such loads. Then it takes nothing new, finishes its work, and leaves.
import { sumOn } from "../../plan/allowances.js";

/** So that swaps take under a tenth of the time. */
const LOADS_IN_A_TURN = 10;
const SHORTEST_TURN_MS = 15_000;

export interface Tenant {
  /** On each device, the host first. */
  bytes: number[];
  /** How long its last load took. */
  loadMs(): number;
  /** Resolves once its memory is free. */
  unload(): Promise<void>;
}

interface Seat {
  tenant: Tenant;
  /** "closing" lets its work finish, and "unloading" has none left. */
  state: "out" | "in" | "closing" | "unloading";
  users: number;
  waiters: Set<() => void>;
  enteredAt: number;
  idleSince: number;
}

export interface Tenancy {
  /** Waits until the model may be loaded, which it then stays until this is disposed. Undefined if `signal` aborts first. */
  use(signal?: AbortSignal): Promise<Disposable | undefined>;
  mayLoad(): boolean;
}

function leavesAt({ tenant, users, enteredAt, idleSince }: Seat): number {
  const turnEnd = enteredAt + Math.max(SHORTEST_TURN_MS, LOADS_IN_A_TURN * tenant.loadMs());
  return users > 0 ? turnEnd : Math.min(turnEnd, idleSince + tenant.loadMs());
}

function soonestToLeave(a: Seat, b: Seat): number {
  const busyLast = Math.sign(a.users) - Math.sign(b.users);
  return busyLast || (a.users > 0 ? a.enteredAt - b.enteredAt : a.idleSince - b.idleSince);
}

export class Residency {
  readonly #seats: Seat[] = [];
  /** Those with waiters, in the order that they began to wait. */
  readonly #line = new Set<Seat>();
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly budget: number[]) {}

  join(tenant: Tenant): Tenancy {
    const seat: Seat = { tenant, state: "out", users: 0, waiters: new Set(), enteredAt: 0, idleSince: 0 };
    this.#seats.push(seat);
    return { use: (signal) => this.#use(seat, signal), mayLoad: () => seat.state === "in" || seat.users > 0 };
  }

  async #use(seat: Seat, signal?: AbortSignal): Promise<Disposable | undefined> {
    if (signal?.aborted) return undefined;
    if (seat.state === "in") seat.users++;
    else if (!(await this.#wait(seat, signal))) return undefined;
    return {
      [Symbol.dispose]: () => {
        if (--seat.users === 0) seat.idleSince = Date.now();
        this.#review();
      },
    };
  }

  #wait(seat: Seat, signal?: AbortSignal): Promise<boolean> {
    return new Promise((resolve) => {
      const enter = () => {
        signal?.removeEventListener("abort", giveUp);
        resolve(true);
      };
      const giveUp = () => {
        seat.waiters.delete(enter);
        if (seat.waiters.size === 0) this.#line.delete(seat);
        resolve(false);
        this.#review();
      };
      signal?.addEventListener("abort", giveUp, { once: true });
      seat.waiters.add(enter);
      this.#line.add(seat);
      this.#review();
    });
  }

  #fit(seats: Seat[]): boolean {
    const lists = seats.map(({ tenant }) => tenant.bytes);
    return seats.length === 1 || this.budget.every((bytes, device) => sumOn(device, lists) <= bytes);
  }

  /** Called whenever anything changes. */
  #review(): void {
    clearTimeout(this.#timer);
    for (const next of this.#line) {
      if (next.state !== "out") break;
      if (!this.#fit([next, ...this.#seats.filter(({ state }) => state !== "out")])) {
        this.#makeRoom(next);
        break;
      }
      this.#admit(next);
    }
    for (const seat of this.#seats) if (seat.state === "closing" && seat.users === 0) void this.#unload(seat);
  }

  #admit(seat: Seat): void {
    this.#line.delete(seat);
    Object.assign(seat, { state: "in", users: seat.waiters.size, enteredAt: Date.now() });
    for (const enter of seat.waiters) enter();
    seat.waiters.clear();
  }

  #makeRoom(next: Seat): void {
    // From the last to leave to the first, each stays if it fits beside those that do.
    const staying = [next];
    const leaving: Seat[] = [];
    for (const seat of this.#seats
      .filter(({ state }) => state === "in")
      .sort(soonestToLeave)
      .reverse())
      (this.#fit([...staying, seat]) ? staying : leaving).push(seat);
    const waitMs = Math.max(0, ...leaving.map((seat) => leavesAt(seat) - Date.now()));
    if (waitMs > 0) this.#timer = setTimeout(() => this.#review(), waitMs);
    else for (const seat of leaving) seat.state = "closing";
  }

  async #unload(seat: Seat): Promise<void> {
    seat.state = "unloading";
    await seat.tenant.unload();
    seat.state = "out";
    this.#review();
  }
}
