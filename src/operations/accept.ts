// Every check of a request that needs no model, for whoever takes requests in.
import type { Limits } from "../protocol/limits.js";
import { type GenerationRequest, parseRequest } from "../protocol/request.js";
import { checkStructuredOutput } from "../tools/structured-output.js";

/** Throws a 400 whose `param` is a path within the body. */
export function acceptRequest(url: unknown, body: unknown, limits: Limits): GenerationRequest {
  const request = parseRequest(url, body, limits);
  checkStructuredOutput(request.body, limits);
  return request;
}
