// Turns an untrusted URL and body into a GenerationRequest, with every check that needs no model.
import { badRequest } from "./errors.js";
import type { Limits } from "./limits.js";
import { checkJsonDepth, checkShape, quote, shorten } from "./request-check.js";
import { ChatBody, CompletionBody, MAX_CHOICES } from "./request-schema.js";

export const CHAT_URL = "/v1/chat/completions";
export const COMPLETION_URL = "/v1/completions";
export const GENERATION_URLS = [CHAT_URL, COMPLETION_URL] as const;
export type GenerationUrl = (typeof GENERATION_URLS)[number];

/** Plain JSON, so it can be stored and parsed again. */
export type GenerationRequest =
  { url: typeof CHAT_URL; body: ChatBody } | { url: typeof COMPLETION_URL; body: CompletionBody };

type Body = GenerationRequest["body"];

const MAX_STOP_BYTES = 1024;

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
const NEUTRAL = new Map<string, (value: unknown, body: Body) => boolean>([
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

function refuseUnknownFields(body: Body, known: object, url: string): void {
  for (const [field, value] of Object.entries(body)) {
    if (value == null || Object.hasOwn(known, field)) continue;
    if (HARMLESS.has(field) || NEUTRAL.get(field)?.(value, body)) continue;
    const fix = INSTEAD.has(field) ? `Use ${INSTEAD.get(field)}.` : "Leave it out.";
    const name = shorten(field);
    throw badRequest("unsupported_field", `${name} is not supported on ${url}. ${fix}`, name);
  }
}

function check(holds: boolean, param: string, message: string): void {
  if (!holds) throw badRequest("invalid_value", `${param} ${message}`, param);
}

function checkAlternatives(param: string, count: number | null | undefined, limits: Limits): void {
  const limit = limits.maxTopLogprobs;
  check((count ?? 0) <= limit, param, `is ${count}, over the limit of ${limit} (--max-top-logprobs).`);
}

export function stopStringsOf({ stop }: Body): string[] {
  return typeof stop === "string" ? [stop] : (stop ?? []);
}

export function promptsOf({ prompt }: CompletionBody): (string | number[])[] {
  const single = typeof prompt === "string" || typeof prompt[0] === "number";
  return (single ? [prompt] : prompt) as (string | number[])[];
}

export function activeToolsOf(body: ChatBody): NonNullable<ChatBody["tools"]> {
  return body.tool_choice === "none" ? [] : (body.tools ?? []);
}

function checkBeams(body: Body): void {
  const beams = body.num_beams ?? 1;
  check(beams > 1 || (body.length_penalty ?? 1) === 1, "length_penalty", "needs num_beams above 1.");
  if (beams === 1) return;
  check((body.n ?? 1) <= beams, "n", `is ${body.n}, but there are only ${beams} beams (num_beams).`);
  const used = {
    stop: stopStringsOf(body).length > 0,
    logprobs: (body.logprobs ?? false) !== false,
    response_format: (body.response_format?.type ?? "text") !== "text",
    tools: "messages" in body && activeToolsOf(body).length > 0,
  };
  for (const [field, isUsed] of Object.entries(used)) check(!isUsed, field, "cannot be used with num_beams.");
}

function checkShared(body: Body, limits: Limits): void {
  const { max_tokens: older, max_completion_tokens: newer } = body;
  const agree = older == null || newer == null || older === newer;
  check(agree, "max_tokens", `is ${older}, but max_completion_tokens is ${newer}. Give one of them.`);

  const stops = stopStringsOf(body);
  const tooMany = `has ${stops.length} strings, over the limit of ${limits.maxStopStrings} (--max-stop-strings).`;
  check(stops.length <= limits.maxStopStrings, "stop", tooMany);
  for (const bytes of stops.map((stop) => Buffer.byteLength(stop))) {
    const message = `has a string of ${bytes} bytes, and each must have 1 to ${MAX_STOP_BYTES}.`;
    check(bytes > 0 && bytes <= MAX_STOP_BYTES, "stop", message);
  }
  for (const key of Object.keys(body.logit_bias ?? {})) {
    check(
      /^(0|[1-9]\d{0,8})$/.test(key),
      "logit_bias",
      `has the key ${quote(key)}, which is not a token id.`,
    );
  }
  checkAlternatives("prompt_logprobs", body.prompt_logprobs, limits);
  check(!body.stream || body.prompt_logprobs == null, "prompt_logprobs", "cannot be used with stream.");
  checkBeams(body);
}

function checkChat(body: ChatBody, limits: Limits): void {
  checkAlternatives("top_logprobs", body.top_logprobs, limits);
  check(!body.top_logprobs || body.logprobs === true, "top_logprobs", "needs logprobs set to true.");
  for (const [index, { role, content }] of body.messages.entries()) {
    if (content == null) check(role === "assistant", `messages[${index}].content`, "is required.");
  }
  const names = (body.tools ?? []).map((tool) => tool.function.name);
  for (const [index, name] of names.entries()) {
    check(names.indexOf(name) === index, `tools[${index}].function.name`, `repeats ${quote(name)}.`);
  }
  const choice = body.tool_choice ?? "auto";
  if (typeof choice === "string") {
    check(choice !== "required" || names.length > 0, "tool_choice", 'is "required", but there are no tools.');
  } else {
    const { name } = choice.function;
    check(names.includes(name), "tool_choice", `names ${quote(name)}, which is not in tools.`);
  }
}

function checkCompletion(body: CompletionBody, limits: Limits): void {
  checkAlternatives("logprobs", body.logprobs, limits);
  const choices = promptsOf(body).length * (body.n ?? 1);
  check(choices <= MAX_CHOICES, "n", `asks for ${choices} answers in all, over the limit of ${MAX_CHOICES}.`);
}

function parseBody(url: unknown, body: unknown): GenerationRequest {
  if (url === CHAT_URL) return { url, body: checkShape(ChatBody, body) };
  if (url === COMPLETION_URL) return { url, body: checkShape(CompletionBody, body) };
  const message = `url must be ${CHAT_URL} or ${COMPLETION_URL}, but is ${quote(url)}.`;
  throw badRequest("invalid_url", message, "url");
}

/** Throws a PlateauError whose `param` is a path within the body. The body is neither copied nor changed. */
export function parseRequest(url: unknown, body: unknown, limits: Limits): GenerationRequest {
  checkJsonDepth(body, limits.maxJsonDepth);
  const request = parseBody(url, body);
  const { properties } = request.url === CHAT_URL ? ChatBody : CompletionBody;
  refuseUnknownFields(request.body, properties, request.url);
  checkShared(request.body, limits);
  if (request.url === CHAT_URL) checkChat(request.body, limits);
  else checkCompletion(request.body, limits);
  return request;
}
