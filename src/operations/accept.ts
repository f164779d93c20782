// Turns an untrusted URL and body into a request, with every check that needs no model.
import { badRequest } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { InferenceRequest, RequestBody } from "../protocol/request.js";
import { checkJsonDepth, checkShape, shorten } from "../protocol/request-check.js";
import type { Effort } from "../system/side-thread.js";
import type { ReplyExtent } from "./operation.js";
import { operationOf } from "./registry.js";

/** These cannot change an answer. */
const HARMLESS = new Set([
  "user",
  "metadata",
  "store",
  "service_tier",
  "safety_identifier",
  "prompt_cache_key",
  "prompt_cache_retention",
  "prediction",
]);

/** Clients send these fields by habit. At these values they ask for what we do anyway. */
const NEUTRAL = new Map<string, (value: unknown, body: RequestBody) => boolean>([
  ["best_of", (value, body) => value === (body.n ?? 1)],
  ["suffix", (value) => value === ""],
  ["echo", (value) => value === false],
  ["min_tokens", (value) => value === 0],
  ["skip_special_tokens", (value) => value === true],
  ["add_generation_prompt", (value) => value === true],
  ["modalities", (value) => Array.isArray(value) && value.every((kind) => kind === "text")],
]);

const INSTEAD = new Map([
  ["functions", "tools"],
  ["function_call", "tool_choice"],
  ["guided_json", "response_format"],
  ["use_beam_search", "num_beams"],
  ["max_new_tokens", "max_tokens"],
]);

function refuseUnknownFields(body: RequestBody, known: object, url: string): void {
  for (const field of Object.keys(body)) {
    const value = body[field];
    if (value == null || Object.hasOwn(known, field)) continue;
    if (HARMLESS.has(field) || NEUTRAL.get(field)?.(value, body)) continue;
    const fix = INSTEAD.has(field) ? `Use ${INSTEAD.get(field)}.` : "Leave it out.";
    const name = shorten(field);
    throw badRequest("unsupported_field", `${name} is not supported on ${url}. ${fix}`, name);
  }
}

/** Throws a 400 whose `param` is a path within the body. The body is neither copied nor changed. */
export function parseRequest(url: unknown, sent: unknown, limits: Limits): InferenceRequest {
  checkJsonDepth(sent, limits.maxJsonDepth);
  const operation = operationOf(url);
  const body: RequestBody = checkShape(operation.bodySchema, sent);
  refuseUnknownFields(body, operation.bodySchema.properties, operation.url);
  operation.check(body, limits);
  return { url: operation.url, body };
}

/** For intake: it also refuses a JSON schema that cannot be compiled, before the request is stored. */
export function acceptRequest(
  url: unknown,
  sent: unknown,
  limits: Limits,
  effort: Effort = "full",
): InferenceRequest {
  const request = parseRequest(url, sent, limits);
  operationOf(url).checkGrammar?.(request.body, limits, effort);
  return request;
}

/** A request as intake needs it. Its body is bytes, so it costs its own size to hold, and nothing to pass on. */
export interface PackedRequest {
  url: string;
  model: string | undefined;
  stream: boolean;
  reply: ReplyExtent;
  json: Uint8Array;
}

export function packRequest({ url, body }: InferenceRequest): PackedRequest {
  const reply = operationOf(url).replyExtent(body);
  const json = new TextEncoder().encode(JSON.stringify(body));
  return { url, model: body.model ?? undefined, stream: body.stream === true, reply, json };
}
