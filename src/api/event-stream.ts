// Server-sent events. A write waits until the socket has taken it, so what a slow reader has yet to read stays in Redis.
import type { ServerResponse } from "node:http";
import type { FastifyReply } from "fastify";
import { type Pieces, writePieces } from "./outlet.js";

/** Proxies close a connection that has been silent for a minute or so. */
const KEEP_ALIVE_MS = 15_000;

export interface ServerEvent {
  id?: string | number;
  event?: string;
  /** One line. */
  data: string | Pieces;
}

function headOf({ id, event }: ServerEvent): string {
  return `${id === undefined ? "" : `id: ${id}\n`}${event ? `event: ${event}\n` : ""}data: `;
}

/** Events that are at hand go in one write. */
async function* format(events: ServerEvent[]): AsyncGenerator<string | Uint8Array> {
  let text = "";
  for (const event of events) {
    text += headOf(event);
    if (typeof event.data === "string") text += event.data;
    else {
      for await (const piece of event.data) {
        if (text) yield text;
        text = "";
        yield piece;
      }
    }
    text += "\n\n";
  }
  if (text) yield text;
}

export class EventStream {
  readonly #response: ServerResponse;
  /** An event may be half written, so nothing else may be. */
  #sending = false;

  constructor(
    reply: FastifyReply,
    private readonly signal: AbortSignal,
  ) {
    const response = reply.hijack().raw;
    this.#response = response;
    response.writeHead(200, {
      ...(reply.getHeaders() as Record<string, string>),
      "content-type": "text/event-stream; charset=utf-8",
      "cache-control": "no-store",
      "x-accel-buffering": "no",
    });
    if (response.closed) return;
    const keepAlive = setInterval(() => {
      if (!this.#sending && !response.writableNeedDrain && !response.writableEnded) response.write(":\n\n");
    }, KEEP_ALIVE_MS);
    response.once("close", () => clearInterval(keepAlive));
  }

  async send(events: ServerEvent[]): Promise<void> {
    this.#sending = true;
    await writePieces(this.#response, format(events), this.signal);
    this.#sending = false;
  }

  end(last?: ServerEvent & { data: string }): void {
    this.#response.end(last && `${headOf(last)}${last.data}\n\n`);
  }
}
