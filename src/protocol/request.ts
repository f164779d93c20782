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

/** Null if the body sets no limit. */
export const maxTokensOf = (body: Pick<ChatBody, "max_tokens" | "max_completion_tokens">) =>
  body.max_tokens ?? body.max_completion_tokens ?? null;

/** Text, token ids, or a list of either, as a list. */
export function listOf(prompt: CompletionBody["prompt"]): (string | number[])[] {
  const single = typeof prompt === "string" || typeof prompt[0] === "number";
  return (single ? [prompt] : prompt) as (string | number[])[];
}

export const promptsOf = (body: CompletionBody) => listOf(body.prompt);

export function activeToolsOf(body: Pick<ChatBody, "tools" | "tool_choice">): NonNullable<ChatBody["tools"]> {
  return body.tool_choice === "none" ? [] : (body.tools ?? []);
}

/** `names` are the tools that may be called, if not all. */
export function toolUseOf({ tool_choice: choice }: Pick<ChatBody, "tool_choice">): {
  mode: "none" | "auto" | "required" | "one";
  names?: string[];
} {
  if (choice == null || typeof choice === "string") return { mode: choice ?? "auto" };
  if (choice.type === "function") return { mode: "one", names: [choice.function.name] };
  const { mode, tools } = choice.allowed_tools;
  return { mode, names: tools.map((tool) => tool.function.name) };
}

/** As vLLM does, an effort also switches thinking on or off for the templates that know no efforts. */
export function templateVariablesOf({
  reasoning_effort: effort,
  verbosity,
  chat_template_kwargs,
}: Pick<ChatBody, "reasoning_effort" | "verbosity" | "chat_template_kwargs">): Record<string, unknown> {
  return {
    ...(effort != null && { reasoning_effort: effort, enable_thinking: effort !== "none" }),
    ...(verbosity != null && { verbosity }),
    ...chat_template_kwargs,
  };
}
