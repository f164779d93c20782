// A gate for each owner, to stand before a shared one. However much one owner has waiting, it then has only a little in
// the shared line, and the others wait behind no more than that.
import { Gate } from "./gate.js";

export class OwnerGates {
  readonly #gates = new Map<string, Gate>();

  constructor(private readonly capacity: number) {}

  /** As `Gate.pass`, on the owner's own gate. */
  async pass<T>(
    owner: string,
    weight: number,
    action: () => Promise<T>,
    signal?: AbortSignal,
    urgent = false,
  ): Promise<T | undefined> {
    const gate = this.#gates.get(owner) ?? new Gate(this.capacity);
    this.#gates.set(owner, gate);
    try {
      return await gate.pass(weight, action, signal, urgent);
    } finally {
      if (gate.idle && this.#gates.get(owner) === gate) this.#gates.delete(owner);
    }
  }
}
