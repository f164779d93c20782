// A request that failed, as /v1/failures and the status page show it, whichever road it came by.
import { type Static, Type } from "typebox";
import type { ErrorBody } from "./errors.js";
import { nullable, Seconds } from "./schema.js";

export const ROADS = ["job", "call", "row", "batch", "queue"] as const;
export type Road = (typeof ROADS)[number];

export const Failure = Type.Object({
  object: Type.Literal("failure"),
  road: Type.Enum(ROADS, {
    description: "A job, a direct call, a batch's row, a whole batch, or a job of your own BullMQ queue.",
  }),
  id: Type.String({ description: "The job's or the batch's id, a call's x-request-id, or BullMQ's job id." }),
  owner: Type.String(),
  model: nullable(Type.String()),
  url: nullable(Type.String()),
  status: nullable(Type.Integer(), "The HTTP status. Null for a whole batch, and for a row that never ran."),
  code: Type.String(),
  message: Type.String({ description: "Without any text that the whole message quotes from the request." }),
  failed_at: Seconds,
  line: nullable(Type.Integer(), "A row's line in its batch's input, from 1."),
  custom_id: nullable(Type.String()),
  queue: nullable(Type.String(), "Your own queue, as PREFIX:NAME."),
});
export type Failure = Static<typeof Failure>;

/** The failures of one road with one code. `latest` has at least one of them, and is newest first. */
export interface Cause {
  road: Road;
  code: string;
  count: number;
  latest: Failure[];
}

/** The fields that only some roads have. */
export const BLANK_FAILURE = {
  object: "failure",
  model: null,
  url: null,
  status: null,
  line: null,
  custom_id: null,
  queue: null,
} as const;

/** Failures are shown for this long, or for the retention if that is shorter. */
export const FAILURES_KEPT_MS = 86_400_000;

const MOST_CHARACTERS = 400;

/** These messages hold a template's, a parser's or an exception's own words, which can have the request's text anywhere. */
const FREE_FORM_MESSAGES: Record<string, string> = {
  chat_template_error: "The chat template refused the request.",
  invalid_schema: "A schema or a pattern is not valid.",
  unsupported_schema: "A schema or a pattern cannot be enforced.",
  invalid_json: "The request is not JSON.",
  invalid_json_line: "The line is not JSON.",
  internal_error: "The worker met an error that it did not expect.",
};

/** Short enough to keep, and well formed even if the cut falls inside a character. */
export function clip(text: string): string {
  const kept = text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}…` : text;
  // A slice alone would keep the whole text alive.
  return Buffer.from(kept).toString();
}

/** A failure is shown after its request has been erased, so its message must hold none of the request's text. */
export function redact({ code, message }: Pick<ErrorBody, "code" | "message">): string {
  const summary = FREE_FORM_MESSAGES[code];
  if (summary) return `${summary} The details are left out here, since they may quote the request.`;
  return clip(clip(message).replace(/"(?:[^"\\]|\\.)*(?:"|\\?$)/gs, '"…"'));
}
