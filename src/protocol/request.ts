// A request for any operation, and readers for the fields that come in more than one shape.
import type { ChatBody, CompletionBody } from "./request-schema.js";

export const CHAT_URL = "/v1/chat/completions";
export const COMPLETION_URL = "/v1/completions";

/** Only the request's operation reads its other fields. */
export type RequestBody = { model?: string | null; stream?: boolean | null; [field: string]: unknown };

/** Plain JSON, so it can be stored and parsed again. */
export interface InferenceRequest {
  url: string;
  body: RequestBody;
}

export function stopStringsOf({ stop }: ChatBody | CompletionBody): string[] {
  return typeof stop === "string" ? [stop] : (stop ?? []);
}

export function promptsOf({ prompt }: CompletionBody): (string | number[])[] {
  const single = typeof prompt === "string" || typeof prompt[0] === "number";
  return (single ? [prompt] : prompt) as (string | number[])[];
}

export function activeToolsOf(body: ChatBody): NonNullable<ChatBody["tools"]> {
  return body.tool_choice === "none" ? [] : (body.tools ?? []);
}
