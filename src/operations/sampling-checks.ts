// Checks of the fields that chat and text completions share.

import { constraintOf, fieldOf } from "../protocol/constraint.js";
import type { Limits } from "../protocol/limits.js";
import { maxTokensOf, stopStringsOf } from "../protocol/request.js";
import { check, quote } from "../protocol/request-check.js";
import { type ChatBody, type CompletionBody, StructuredOutputs } from "../protocol/request-schema.js";
import { refuseFields, refuseStraySchemas } from "./unknown-fields.js";

export type SamplingBody = ChatBody | CompletionBody;

const MAX_STOP_BYTES = 1024;

export function checkAlternatives(param: string, count: number | null | undefined, limits: Limits): void {
  const limit = limits.maxTopLogprobs;
  check((count ?? 0) <= limit, param, `is ${count}, over the limit of ${limit} (--max-top-logprobs).`);
}

function checkBeams(body: SamplingBody): void {
  const beams = body.num_beams ?? 1;
  check(beams > 1 || (body.length_penalty ?? 1) === 1, "length_penalty", "needs num_beams above 1.");
  if (beams === 1) return;
  check((body.n ?? 1) <= beams, "n", `is ${body.n}, but there are only ${beams} beams (num_beams).`);
  const constraint = constraintOf(body);
  const used = {
    stop: stopStringsOf(body).length > 0,
    logprobs: (body.logprobs ?? false) !== false,
    stop_token_ids: (body.stop_token_ids?.length ?? 0) > 0,
    fail_on_loop: body.fail_on_loop,
    ...(constraint && { [fieldOf(constraint)]: true }),
  };
  for (const [field, isUsed] of Object.entries(used)) check(!isUsed, field, "cannot be used with num_beams.");
}

/** vLLM's last two ask for what Plateau does anyway. */
const STRUCTURED_OUTPUTS = [
  ...Object.keys(StructuredOutputs.properties),
  "disable_any_whitespace",
  "disable_fallback",
];

function checkConstraint(body: SamplingBody): void {
  const { response_format: format } = body;
  const home = 'json_schema.schema, with the type "json_schema"';
  refuseStraySchemas(
    format,
    "response_format",
    { text: "", json_object: "schema", json_schema: "json_schema" }[format?.type ?? "text"],
    home,
  );
  const isOther = (field: string) => !STRUCTURED_OUTPUTS.includes(field);
  refuseFields(
    body.structured_outputs,
    "structured_outputs",
    isOther,
    "Say the same with choice, regex or json.",
  );
  const kind = constraintOf(body)?.kind;
  if (!body.confidence) return;
  check(
    kind === "json" || kind === "choice",
    "confidence",
    "needs a JSON schema, or structured_outputs.choice.",
  );
  const used = {
    stream: body.stream,
    stop: stopStringsOf(body).length > 0,
    echo: "echo" in body && body.echo,
    "a max_tokens of 0": maxTokensOf(body) === 0,
  };
  for (const [field, isUsed] of Object.entries(used))
    check(!isUsed, "confidence", `cannot be used with ${field}.`);
}

export function checkSampling(body: SamplingBody, limits: Limits): void {
  const { max_tokens: older, max_completion_tokens: newer } = body;
  const agree = older == null || newer == null || older === newer;
  check(agree, "max_tokens", `is ${older}, but max_completion_tokens is ${newer}. Give one of them.`);

  const most = maxTokensOf(body) ?? Number.POSITIVE_INFINITY;
  check(
    (body.min_tokens ?? 0) <= most,
    "min_tokens",
    `is ${body.min_tokens}, over the max_tokens of ${most}.`,
  );
  check(body.truncate_prompt_tokens !== 0, "truncate_prompt_tokens", "must be -1, or at least 1.");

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
  checkConstraint(body);
  checkBeams(body);
}
