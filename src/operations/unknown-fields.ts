// Refuses the fields that we do not implement and that could change an answer.
import { badRequest } from "../protocol/errors.js";
import type { RequestBody } from "../protocol/request.js";
import { isRecord, shorten } from "../protocol/request-check.js";

/** These cannot change an answer. */
const HARMLESS = new Set([
  ...["user", "metadata", "store", "service_tier", "safety_identifier", "prediction", "max_tool_calls"],
  ...["prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "client_metadata"],
]);

const isOnlyText = (value: unknown) => [value].flat().every((kind) => kind === "text");

/** Clients send these fields by habit. At these values they ask for what we do anyway. */
const NEUTRAL = new Map<string, (value: unknown, body: RequestBody) => boolean>([
  ["best_of", (value, body) => value === (body.n ?? 1)],
  ["suffix", (value) => value === ""],
  ["echo", (value) => value === false],
  ["add_generation_prompt", (value) => value === true],
  ["modalities", isOnlyText],
  ["rank_fields", isOnlyText],
]);

const INSTEAD = new Map([
  ["functions", "tools"],
  ["function_call", "tool_choice"],
  ["use_beam_search", "num_beams"],
  ["max_new_tokens", "max_tokens"],
  ["conversation", "previous_response_id"],
  ...["grammar", "guided_grammar", "json_schema"].map(
    (field) => [field, "response_format or structured_outputs"] as const,
  ),
]);

export function refuseUnknownFields(body: RequestBody, known: object, url: string): void {
  for (const field of Object.keys(body)) {
    const value = body[field];
    if (value == null || Object.hasOwn(known, field)) continue;
    if (HARMLESS.has(field) || NEUTRAL.get(field)?.(value, body)) continue;
    const fix = INSTEAD.has(field) ? `Use ${INSTEAD.get(field)}.` : "Leave it out.";
    const name = shorten(field);
    throw badRequest("unsupported_field", `${name} is not supported on ${url}. ${fix}`, name);
  }
}

/** `fix` must keep what the field asked for. */
export const unsupportedField = (param: string, fix: string) =>
  badRequest("unsupported_field", `${param} is not supported. ${fix}`, param);

/** For an inner object. */
export function refuseFields(
  object: unknown,
  path: string,
  isRefused: (field: string) => boolean,
  fix: string,
): void {
  if (!isRecord(object)) return;
  const field = Object.keys(object).find((name) => object[name] && isRefused(name));
  if (field !== undefined) throw unsupportedField(`${path}.${shorten(field)}`, fix);
}

/**
 * Clients add fields of their own to tools and formats, which do no harm. But a schema in such a field would go
 * unenforced, so it is refused, unless it describes a tool's result. `own` is the one field that may hold a schema.
 */
export function refuseStraySchemas(object: unknown, path: string, own: string, home: string): void {
  const isStray = (field: string) =>
    field !== own &&
    !/^(output|response)/i.test(field) &&
    /schema$|^(parameters|arguments|regex|grammar)$/i.test(field);
  refuseFields(object, path, isStray, `Give the schema as ${home}.`);
}
