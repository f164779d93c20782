// A gate for each owner, to stand before a shared one. However much one owner has waiting, it then has only a little in
// the shared line, and the others wait behind no more than that.
import { Gate } from "./gate.js";

export class OwnerGates {
  readonly #gates = new Map<string, Gate>();

  constructor(private readonly capacity: number) {}

  /** Enter it at once: a gate with nobody inside is dropped. */
  of(owner: string): Gate {
    for (const [other, gate] of this.#gates) if (gate.idle) this.#gates.delete(other);
    const gate = this.#gates.get(owner) ?? new Gate(this.capacity);
    this.#gates.set(owner, gate);
    return gate;
  }
}
