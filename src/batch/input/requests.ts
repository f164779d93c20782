// Makes a row's request from the command's flags: all of it for a record, and what is left unset for a batch line.
import { findOperation } from "../../operations/registry.js";
import { EMBEDDINGS_URL } from "../../protocol/embeddings.js";
import { QUESTIONS_URL, type Questions } from "../../protocol/questions.js";
import { CHAT_URL, COMPLETION_URL } from "../../protocol/request.js";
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

/** An operation that generates no text takes only the model. A row's own limit on tokens holds under any of its names. */
export function addDefaults(url: unknown, body: Record<string, unknown>, { defaults }: RowSettings): void {
  const sampling = findOperation(url)?.sampling;
  const fields = sampling ? (sampling.fromChatFields?.(defaults) ?? defaults) : { model: defaults.model };
  const setLimit = sampling?.limitFields.some((field) => body[field] != null) ? sampling.limitFields : [];
  for (const [field, value] of Object.entries(fields)) {
    if (value !== undefined && !setLimit.includes(field)) body[field] ??= value;
  }
}
