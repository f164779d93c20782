// Writes a long response piece by piece. The next piece is fetched only when the socket has taken the one before,
// so a slow reader costs one piece, and what it has yet to read stays where it is stored.
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import type { FastifyReply } from "fastify";
import { RANGE_BYTES } from "../protocol/process-plan.js";
import { StoreError } from "../store/file-store.js";
import { hangUpOf } from "./callers.js";

const LONGEST_STALL_MS = 300_000;

/** Text that is not held whole. */
export type Pieces = AsyncIterable<string | Uint8Array> | Iterable<string | Uint8Array>;

/**
 * If `signal` aborts between two pieces, or `pieces` throws, the connection is cut, so that no reader takes a part for
 * the whole. A lone piece is always written, and the response can then end in order.
 */
export async function writePieces(
  response: ServerResponse,
  pieces: Pieces,
  signal: AbortSignal,
): Promise<void> {
  let hasBegun = false;
  try {
    for await (const piece of pieces) {
      if (hasBegun && signal.aborted) return void response.destroy();
      hasBegun = true;
      if (response.write(piece)) continue;
      const stalled = setTimeout(() => response.destroy(), LONGEST_STALL_MS);
      await once(response, "drain", { signal }).catch(() => {});
      clearTimeout(stalled);
    }
  } catch (error) {
    response.destroy();
    throw error;
  }
}

/** Resolves once all is sent. Up to one range is gathered first, so a short response is an ordinary one, errors included. */
export async function sendPieces(
  reply: FastifyReply,
  type: string,
  pieces: AsyncGenerator<string | Uint8Array>,
): Promise<FastifyReply> {
  const head: Uint8Array[] = [];
  for (let bytes = 0; bytes < RANGE_BYTES; ) {
    const { value, done } = await pieces.next();
    if (done) return reply.type(type).send(Buffer.concat(head));
    const piece = typeof value === "string" ? Buffer.from(value) : value;
    head.push(piece);
    bytes += piece.length;
  }
  const response = reply.hijack().raw;
  response.writeHead(reply.statusCode, {
    ...(reply.getHeaders() as Record<string, string>),
    "content-type": type,
  });
  response.write(Buffer.concat(head.splice(0)));
  await writePieces(response, pieces, hangUpOf(reply)).catch((error) =>
    reply.log[error instanceof StoreError ? "warn" : "debug"]({ err: error }, "A response was cut"),
  );
  response.end();
  return reply;
}

export const sendJson = (reply: FastifyReply, pieces: AsyncGenerator<string | Uint8Array>) =>
  sendPieces(reply, "application/json; charset=utf-8", pieces);
