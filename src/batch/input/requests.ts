// Makes a row's request from the command's flags: all of it for a record, and what is left unset for a batch line.
import { findOperation, samples } from "../../operations/registry.js";
import { EMBEDDINGS_URL } from "../../protocol/embeddings.js";
import { QUESTIONS_URL, type Questions } from "../../protocol/questions.js";
import { CHAT_URL, COMPLETION_URL } from "../../protocol/request.js";
import { isRecord } from "../../protocol/request-check.js";
import { fieldsOf, fill } from "../table/template.js";

/** What turns the input's lines into requests. */
export interface RowSettings {
  prompt?: string;
  system?: string;
  /** Send the prompt as plain text, with no chat template. */
  raw?: boolean;
  /** Ask for the prompt's embedding, and not for an answer. */
  embed?: boolean;
  /** Ask these about the prompt, and generate nothing. */
  questions?: Questions;
  /** Cut the fields of a row that is too long for the model. */
  truncate?: boolean;
  /** Fields of a chat's body, for every row that does not set them. */
  defaults: Record<string, unknown>;
}

function urlOf({ questions, embed, raw }: RowSettings): string {
  if (questions) return QUESTIONS_URL;
  return embed ? EMBEDDINGS_URL : raw ? COMPLETION_URL : CHAT_URL;
}

/** `texts` are the system message, if there is one, and the prompt. */
function promptOf({ questions, embed, raw }: RowSettings, texts: string[]) {
  if (questions) return { state: texts.join("\n\n"), questions };
  if (embed) return { input: texts[0] };
  if (raw) return { prompt: texts[0] };
  return {
    messages: texts.map((content, at) => ({ role: at < texts.length - 1 ? "system" : "user", content })),
  };
}

/** `text` is all that the model is shown, for the user to read. */
export function requestOf(settings: RowSettings, valueFor: (field: string) => string) {
  const { prompt = "", system, raw, truncate, defaults } = settings;
  const templates = system === undefined ? [prompt] : [system, prompt];
  const filled = templates.map((template) => fill(template, valueFor));
  const text = filled.join("\n\n");
  if (!raw && !truncate)
    return { url: urlOf(settings), body: { ...promptOf(settings, filled), ...defaults }, text };

  // The worker fills the template in. It can then keep a cell from spelling a control token, and cut cells alone.
  const unfilled = templates.map((template) => fill(template, (field) => `{{${field}}}`));
  const variables = Object.fromEntries(templates.flatMap(fieldsOf).map((field) => [field, valueFor(field)]));
  const cut = truncate && { truncate_variables: true };
  return {
    url: urlOf(settings),
    body: { ...promptOf(settings, unfilled), variables, ...cut, ...defaults },
    text,
  };
}

/** The run's questions about an empty text, which is the shortest request that a row can have. */
export function trialRequest({ questions }: RowSettings) {
  return questions && { url: QUESTIONS_URL, body: { state: "", questions } };
}

/** The defaults, under the names that this URL has for them. One that generates no text takes only the model. */
function defaultsFor(url: unknown, defaults: RowSettings["defaults"]): RowSettings["defaults"] {
  const fields = findOperation(url)?.bodySchema.properties ?? {};
  if (!samples(url)) return { model: defaults.model };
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
