// Server-sent events. A write waits until the socket has taken it, so what a slow reader has yet to read stays in Redis.
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import type { FastifyReply } from "fastify";

/** Proxies close a connection that has been silent for a minute or so. */
const KEEP_ALIVE_MS = 15_000;
const LONGEST_STALL_MS = 300_000;

export interface ServerEvent {
  id?: string | number;
  event?: string;
  /** One line. */
  data: string;
}

function format({ id, event, data }: ServerEvent): string {
  return `${id === undefined ? "" : `id: ${id}\n`}${event ? `event: ${event}\n` : ""}data: ${data}\n\n`;
}

export class EventStream {
  readonly #response: ServerResponse;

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
      if (!response.writableNeedDrain && !response.writableEnded) response.write(":\n\n");
    }, KEEP_ALIVE_MS);
    response.once("close", () => clearInterval(keepAlive));
  }

  async send(events: ServerEvent[]): Promise<void> {
    const { signal } = this;
    const response = this.#response;
    if (events.length === 0 || response.write(events.map(format).join("")) || signal.aborted) return;
    const stalled = setTimeout(() => response.destroy(), LONGEST_STALL_MS);
    await once(response, "drain", { signal }).catch(() => {});
    clearTimeout(stalled);
  }

  end(last?: ServerEvent): void {
    this.#response.end(last && format(last));
  }
}
