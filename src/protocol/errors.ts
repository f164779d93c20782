// The one error type that reaches users, in OpenAI's shape.
import type { Static } from "typebox";
import type { ErrorObject } from "./schema.js";

export type ErrorBody = Static<typeof ErrorObject>;

function typeOf(status: number): string {
  if (status === 401) return "authentication_error";
  if (status === 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

export class PlateauError extends Error {
  override readonly name = "PlateauError";

  /** `status` is the HTTP status; `param` is the field at fault, when there is one. */
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
    readonly param: string | null = null,
  ) {
    super(message);
  }

  toJSON(): ErrorBody {
    return { message: this.message, type: typeOf(this.status), param: this.param, code: this.code };
  }
}

/** The request is at fault, so trying it again cannot help. */
export function badRequest(code: string, message: string, param: string | null = null): PlateauError {
  return new PlateauError(400, code, message, param);
}

/** LiteLLM and others know this error by its first words. */
export function contextExceeded(context: number, problem: string, param: string): PlateauError {
  const message = `This model's maximum context length is ${context} tokens. ${problem}`;
  return badRequest("context_length_exceeded", message, param);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** That of a system error, such as ENOENT. */
export function errorCode(error: unknown): string | undefined {
  return (error as { code?: string } | undefined)?.code;
}

/** fetch says only "fetch failed", and keeps the reason in `cause`. */
export function reasonOf(error: unknown): string {
  const cause = (error as { cause?: { message?: string; code?: string } }).cause;
  return cause?.message || cause?.code || messageOf(error);
}
