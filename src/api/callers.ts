// The callers who wait on an open connection. Each gets a signal that aborts when it hangs up or the server stops.
import { EventEmitter, once } from "node:events";
import type { FastifyReply } from "fastify";
import { PlateauError } from "../protocol/errors.js";

export function shuttingDown(): PlateauError {
  return new PlateauError(503, "shutting_down", "The server is shutting down. Try again.");
}

export class Callers {
  readonly #waiting = new Set<AbortController>();
  #dismissed = false;
  readonly #events = new EventEmitter();

  add({ raw }: FastifyReply): AbortSignal {
    const caller = new AbortController();
    if (this.#dismissed || raw.closed) {
      caller.abort();
      return caller.signal;
    }
    this.#waiting.add(caller);
    raw.once("close", () => {
      if (!raw.writableFinished) caller.abort();
      this.#waiting.delete(caller);
      if (this.#waiting.size === 0) this.#events.emit("empty");
    });
    return caller.signal;
  }

  /** Resolves when nobody waits, or when `deadline` aborts. */
  async served(deadline: AbortSignal): Promise<void> {
    if (this.#waiting.size > 0) await once(this.#events, "empty", { signal: deadline }).catch(() => {});
  }

  dismiss(): void {
    this.#dismissed = true;
    for (const caller of this.#waiting) caller.abort();
  }
}
