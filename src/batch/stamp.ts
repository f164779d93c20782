// What a saved result remembers of its request, so that it can be checked, and used again for the same request.
import { hash } from "node:crypto";
import { taskOf } from "../operations/registry.js";
import { type ConstraintFields, constraintOf } from "../protocol/constraint.js";
import { stringifyJson } from "../protocol/json.js";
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
  const digest = hash("sha256", stringifyJson([url, rest]), "base64url").slice(0, 22);
  return { digest, maxTokens, form: formOf(body), model: body.model ?? taskOf(url) };
}

/** A record's stamp is that of its filled template, so its saved answer holds with --truncate and without. */
export function stampOfRecord({ url, body }: InferenceRequest): Stamp {
  return stampOf({ url, body: withVariablesFilled(body) });
}
