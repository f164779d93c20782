// The callers who wait on an open connection. Each gets a signal that aborts when it hangs up or the server stops.
import { EventEmitter, once } from "node:events";
import type { FastifyReply } from "fastify";
import { PlateauError } from "../protocol/errors.js";

export function shuttingDown(): PlateauError {
  return new PlateauError(503, "shutting_down", "The server is shutting down. Try again.");
}

/** Calls `listener` once, when the response is over. A pipelined response hears of a hang-up only from its socket. */
export function onEnd({ raw, request }: FastifyReply, listener: () => void): void {
  const { socket } = request.raw;
  if (raw.closed || socket.closed) {
    listener();
    return;
  }
  const end = () => {
    socket.off("close", end);
    raw.off("close", end);
    listener();
  };
  raw.once("close", end);
  socket.setMaxListeners(0).once("close", end);
}

/** Aborts if the connection closes before the response is complete. */
export function hangUpOf(reply: FastifyReply): AbortSignal {
  const hangUp = new AbortController();
  onEnd(
    reply,
    () => reply.raw.writableFinished || hangUp.abort(new PlateauError(499, "hung_up", "The caller hung up.")),
  );
  return hangUp.signal;
}

export class Callers {
  readonly #waiting = new Map<AbortSignal, AbortController>();
  #dismissed = false;
  readonly #events = new EventEmitter();

  add(reply: FastifyReply): AbortSignal {
    const { raw } = reply;
    const caller = new AbortController();
    if (this.#dismissed || raw.closed) {
      caller.abort();
      return caller.signal;
    }
    this.#waiting.set(caller.signal, caller);
    onEnd(reply, () => {
      if (!raw.writableFinished) caller.abort();
      this.remove(caller.signal);
    });
    return caller.signal;
  }

  /** Takes the signal that `add` gave. */
  remove(signal: AbortSignal): void {
    this.#waiting.delete(signal);
    if (this.#waiting.size === 0) this.#events.emit("empty");
  }

  /** Resolves when nobody waits, or when `deadline` aborts. */
  async served(deadline: AbortSignal): Promise<void> {
    if (this.#waiting.size > 0) await once(this.#events, "empty", { signal: deadline }).catch(() => {});
  }

  dismiss(): void {
    this.#dismissed = true;
    for (const caller of this.#waiting.values()) caller.abort();
  }
}
