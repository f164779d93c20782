// Decides which of a worker's models are loaded, when they do not all fit its budget.
//
// A model that has work waits in line. Room is made by the models that have been idle longest, and then by those that
// have been loaded longest. A swap costs a load, so an idle model stays as long as its own load took, in case more work
// comes, and a busy one has a turn of many such loads. Then it takes nothing new, finishes its work, and leaves.
import { sumOn } from "../../plan/allowances.js";

/** So that swaps take under a tenth of the time. */
const LOADS_IN_A_TURN = 10;
const SHORTEST_TURN_MS = 15_000;

export interface Swappable {
  /** On each device, the host first. */
  bytes: number[];
  /** How long its last load took. */
  loadMs(): number;
  /** Resolves once its memory is free. */
  unload(): Promise<void>;
}

class Model {
  /** A model that is "draining" lets its work finish, and one that is "unloading" has none left. */
  state: "unloaded" | "loaded" | "draining" | "unloading" = "unloaded";
  /** How many requests keep the model loaded. */
  users = 0;
  readonly waiters = new Set<() => void>();
  loadedAt = 0;
  idleSince = 0;

  constructor(readonly engine: Swappable) {}
}

export interface ResidencyHandle {
  /** Waits until the model may be loaded, and keeps it loaded until the result is disposed. Undefined if `signal` aborts first. */
  use(signal?: AbortSignal): Promise<Disposable | undefined>;
  mayLoad(): boolean;
}

function leavesAt({ engine, users, loadedAt, idleSince }: Model): number {
  const turnEnd = loadedAt + Math.max(SHORTEST_TURN_MS, LOADS_IN_A_TURN * engine.loadMs());
  return users > 0 ? turnEnd : Math.min(turnEnd, idleSince + engine.loadMs());
}

function soonestToLeave(a: Model, b: Model): number {
  const busyLast = Math.sign(a.users) - Math.sign(b.users);
  return busyLast || (a.users > 0 ? a.loadedAt - b.loadedAt : a.idleSince - b.idleSince);
}

export class Residency {
  readonly #models: Model[] = [];
  /** The models that work waits for, in the order that they began to wait. */
  readonly #line = new Set<Model>();
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly budget: number[]) {}

  join(engine: Swappable): ResidencyHandle {
    const model = new Model(engine);
    this.#models.push(model);
    return {
      use: (signal) => this.#use(model, signal),
      mayLoad: () => model.state === "loaded" || model.users > 0,
    };
  }

  #use(model: Model, signal?: AbortSignal): Promise<Disposable | undefined> {
    const release = () => {
      if (--model.users === 0) model.idleSince = Date.now();
      this.#review();
    };
    return new Promise((resolve) => {
      const enter = () => {
        signal?.removeEventListener("abort", giveUp);
        model.users++;
        resolve({ [Symbol.dispose]: release });
      };
      const giveUp = () => {
        model.waiters.delete(enter);
        if (model.waiters.size === 0) this.#line.delete(model);
        resolve(undefined);
        this.#review();
      };
      if (signal?.aborted) return resolve(undefined);
      if (model.state === "loaded") return enter();
      signal?.addEventListener("abort", giveUp, { once: true });
      model.waiters.add(enter);
      this.#line.add(model);
      this.#review();
    });
  }

  #fit(models: Model[]): boolean {
    const lists = models.map(({ engine }) => engine.bytes);
    return models.length === 1 || this.budget.every((bytes, device) => sumOn(device, lists) <= bytes);
  }

  /** Called whenever anything changes. */
  #review(): void {
    clearTimeout(this.#timer);
    for (const next of this.#line) {
      if (next.state !== "unloaded") break;
      if (!this.#fit([next, ...this.#models.filter(({ state }) => state !== "unloaded")])) {
        this.#makeRoom(next);
        break;
      }
      this.#admit(next);
    }
    for (const model of this.#models)
      if (model.state === "draining" && model.users === 0) void this.#unload(model);
  }

  #admit(model: Model): void {
    this.#line.delete(model);
    Object.assign(model, { state: "loaded", loadedAt: Date.now() });
    for (const enter of model.waiters) enter();
    model.waiters.clear();
  }

  #makeRoom(next: Model): void {
    // From the last to leave to the first, each model stays if it fits beside the others that stay.
    const loaded = this.#models.filter(({ state }) => state === "loaded").sort(soonestToLeave);
    const staying = [next];
    for (const model of loaded.toReversed()) if (this.#fit([...staying, model])) staying.push(model);
    const leaving = loaded.filter((model) => !staying.includes(model));
    const waitMs = Math.max(0, ...leaving.map((model) => leavesAt(model) - Date.now()));
    if (waitMs > 0) this.#timer = setTimeout(() => this.#review(), waitMs);
    else for (const model of leaving) model.state = "draining";
  }

  async #unload(model: Model): Promise<void> {
    model.state = "unloading";
    await model.engine.unload();
    model.state = "unloaded";
    this.#review();
  }
}
