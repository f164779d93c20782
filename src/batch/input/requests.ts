// Makes a row's request from the command's flags: all of it for a record, and what is left unset for a batch line.
import { findOperation, taskOf } from "../../operations/registry.js";
import { EMBEDDINGS_URL } from "../../protocol/embeddings.js";
import { CHAT_URL, COMPLETION_URL } from "../../protocol/request.js";
import { isRecord } from "../../protocol/request-check.js";
import { fill } from "../table/template.js";

/** What turns the input's lines into requests. */
export interface RowSettings {
  prompt?: string;
  system?: string;
  /** Send the prompt as plain text, with no chat template. */
  raw?: boolean;
  /** Ask for the prompt's embedding, and not for an answer. */
  embed?: boolean;
  /** Fields of a chat's body, for every row that does not set them. */
  defaults: Record<string, unknown>;
}

/** `text` is all that the model is shown, for the user to read. */
export function requestOf(settings: RowSettings, valueFor: (field: string) => string) {
  const { prompt = "", system, raw, embed, defaults } = settings;
  const text = fill(prompt, valueFor);
  if (embed) return { url: EMBEDDINGS_URL, body: { input: text, ...defaults }, text };
  if (raw) return { url: COMPLETION_URL, body: { prompt: text, ...defaults }, text };
  const messages = [{ role: "user", content: text }];
  if (system !== undefined) messages.unshift({ role: "system", content: fill(system, valueFor) });
  const body = { messages, ...defaults };
  return { url: CHAT_URL, body, text: messages.map(({ content }) => content).join("\n\n") };
}

/** The defaults, under the names that this URL has for them. One that generates no text takes only the model. */
function defaultsFor(url: unknown, defaults: RowSettings["defaults"]): RowSettings["defaults"] {
  const fields = findOperation(url)?.bodySchema.properties ?? {};
  if (taskOf(url) !== "generate") return { model: defaults.model };
  if (!("max_output_tokens" in fields)) return defaults;
  const { max_tokens, response_format: format, ...rest } = defaults;
  const text = isRecord(format)
    ? { format: { type: format.type, ...(format.json_schema as object) } }
    : undefined;
  return { ...rest, max_output_tokens: max_tokens, text };
}

export function addDefaults(url: unknown, body: Record<string, unknown>, { defaults }: RowSettings): void {
  for (const [field, value] of Object.entries(defaultsFor(url, defaults))) {
    const isSet = field === "max_tokens" && body.max_completion_tokens != null;
    if (value !== undefined && !isSet) body[field] ??= value;
  }
}
