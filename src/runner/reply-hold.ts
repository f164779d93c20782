// Keeps a finished reply's bytes reserved until its caller has stored it. Otherwise replies would pile up, outside
// the plan, for as long as Redis was slow or away.

export class ReplyHold implements Disposable {
  #reservation: Disposable | undefined;

  keep(reservation: Disposable | undefined): void {
    this[Symbol.dispose]();
    this.#reservation = reservation;
  }

  [Symbol.dispose](): void {
    this.#reservation?.[Symbol.dispose]();
  }
}
