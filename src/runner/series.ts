// Requests that are sent a few at a time and sorted by prompt, as a batch's rows are. A quick engine can finish all
// that it has before more arrive, so it keeps the latest one's prefix for the next, until the series is disposed.
import type { Session } from "../engine/session.js";

let lastId = 0;

export class Series implements Disposable {
  readonly #id = ++lastId;
  #session: Session | undefined;

  /** For a job that goes to `session`. After a restart that is a new one, and the old one holds nothing. */
  idIn(session: Session): number {
    this.#session = session;
    return this.#id;
  }

  /** Only once its requests have ended. */
  [Symbol.dispose](): void {
    this.#session?.endSeries(this.#id);
  }
}
