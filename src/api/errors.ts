// Turns whatever a route throws into an error body: OpenAI's, unless the route's operation has its own.
import type { FastifyError, FastifyReply, FastifyRequest } from "fastify";
import { messageOf, PlateauError } from "../protocol/errors.js";
import { shorten } from "../protocol/request-check.js";
import { asOutage } from "../queue/outage.js";

const RETRY_AFTER_SECONDS: Record<number, number> = { 429: 5, 503: 1 };

/** The same request would do the same again, and each try costs an engine or a worker. */
const NOT_RETRIED = new Set(["engine_crashed", "engine_hung", "worker_lost"]);

/** How long the rest of a refused body is read and thrown away, so that its sender gets to hear the refusal. */
const DISCARD_MS = 5000;

export function asPlateauError(error: unknown, request: FastifyRequest): PlateauError {
  if (error instanceof PlateauError) return error;
  const { code, statusCode = 500 } = (error ?? {}) as Partial<FastifyError>;
  if (code === "FST_ERR_CTP_INVALID_MEDIA_TYPE") {
    const given = shorten(request.headers["content-type"] ?? "missing");
    const message = `The Content-Type is ${given}. Send JSON with "Content-Type: application/json".`;
    return new PlateauError(415, "unsupported_media_type", message);
  }
  if (statusCode < 500) return new PlateauError(statusCode, "invalid_request", messageOf(error));
  const outage = asOutage(error);
  if (outage) return outage;
  request.log.error({ err: error, route: request.routeOptions.url }, "A request failed");
  return new PlateauError(
    500,
    "internal_error",
    "The server failed to handle the request. Its log has the cause.",
  );
}

export function sendError(thrown: unknown, request: FastifyRequest, reply: FastifyReply): void {
  const error = asPlateauError(thrown, request);
  const retryAfter = RETRY_AFTER_SECONDS[error.status];
  if (retryAfter) reply.header("retry-after", retryAfter);
  if (NOT_RETRIED.has(error.code)) reply.header("x-should-retry", "false");
  const { raw } = request;
  if (!raw.complete) {
    // Fastify would close the connection, and a client that is still writing would see only the reset.
    reply.removeHeader("connection");
    setTimeout(() => raw.complete || raw.socket.destroy(), DISCARD_MS).unref();
  }
  const body = request.routeOptions.config?.operation?.errors?.bodyOf(error) ?? { error: error.toJSON() };
  void reply.code(error.status).type("application/json").send(body);
}

export function routeNotFound({ method, url }: FastifyRequest): never {
  const path = shorten(url.split("?")[0] ?? "");
  throw new PlateauError(
    404,
    "route_not_found",
    `There is no route ${method} ${path}. See /docs for those that exist.`,
  );
}
