// What a saved result remembers of its request, so that it can be checked, and used again for the same request.
import { hash } from "node:crypto";
import { taskOf } from "../operations/registry.js";
import { type ConstraintFields, constraintOf } from "../protocol/constraint.js";
import { stringifyJson } from "../protocol/json.js";
import { PROMPT_VERSION, QUESTIONS_URL } from "../protocol/questions.js";
import type { InferenceRequest, RequestBody } from "../protocol/request.js";
import { isRecord } from "../protocol/request-check.js";
import { withVariablesFilled } from "../protocol/variables.js";

export interface Stamp {
  /** Of the request without its limit on tokens, which shapes an answer only by cutting it. */
  digest: string;
  maxTokens?: number;
  /** What the answer must be, if the request constrains it: JSON, or text that fits a list or a pattern. */
  form?: "json" | "text";
  /** The model that the request names, or else the task that it needs one for. */
  model?: string;
  /** The digests of the same request with its fields in other orders. */
  aliases?: string[];
}

export const stampKey = ({ digest, maxTokens }: Stamp) => `${digest} ${maxTokens}`;

function formOf(body: RequestBody): Stamp["form"] {
  // An echoed prompt comes before the answer, so the text cannot be checked.
  if (body.echo) return undefined;
  if (isRecord(body.text) && isRecord(body.text.format))
    return body.text.format.type === "text" ? undefined : "json";
  const kind = constraintOf(body as ConstraintFields)?.kind;
  return kind && (kind === "json" ? "json" : "text");
}

export function stampOf({ url, body }: InferenceRequest): Stamp {
  const { max_tokens, max_completion_tokens, max_output_tokens, ...rest } = body;
  const maxTokens = (max_completion_tokens ?? max_output_tokens ?? max_tokens ?? undefined) as
    | number
    | undefined;
  // Plateau writes the prompt of questions, so its wording is part of what was asked.
  const asked = url === QUESTIONS_URL ? [url, rest, PROMPT_VERSION] : [url, rest];
  const digest = hash("sha256", stringifyJson(asked), "base64url").slice(0, 22);
  return { digest, maxTokens, form: formOf(body), model: body.model ?? taskOf(url) };
}

/** A constrained --choices implies a temperature and confidence. Each comes earlier in the body when its own flag is given too. */
function ordersOfChoices(body: RequestBody): RequestBody[] {
  const { messages, prompt, temperature, confidence, structured_outputs, ...rest } = body;
  const head = messages ? { messages } : { prompt };
  const tail = { structured_outputs, confidence, temperature };
  return [{}, { temperature }].flatMap((first) =>
    [{}, { confidence }].map((second) => ({ ...head, ...first, ...rest, ...second, ...tail })),
  );
}

/** A record's stamp is that of its filled template, so its saved answer holds with --truncate and without. */
export function stampOfRecord({ url, body: template }: InferenceRequest): Stamp {
  const body = withVariablesFilled(template);
  const stamp = stampOf({ url, body });
  if (!body.structured_outputs) return stamp;
  const digests = ordersOfChoices(body).map((each) => stampOf({ url, body: each }).digest);
  return { ...stamp, aliases: digests.filter((digest) => digest !== stamp.digest) };
}

export function isSameRequest({ digest, aliases = [], maxTokens }: Stamp, saved: Stamp): boolean {
  return maxTokens === saved.maxTokens && [digest, ...aliases].includes(saved.digest);
}
