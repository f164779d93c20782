// Whether a request asks the engine to keep its prompt and answer, and the key that its later turns will have too.
import { hash } from "node:crypto";
import { stringifyJson } from "../protocol/json.js";
import type { InferenceRequest } from "../protocol/request.js";
import { operationOf } from "./registry.js";

/** How long the prefix stays, from the end of the job that asked. */
export const KEEP_ASKED_MS = 5 * 60_000;

/**
 * Undefined if the request asks to keep nothing. The engine finds a prefix by its tokens, so the key serves only to send
 * a turn to the worker that ran the one before. Two owners may have the same key.
 */
export function cacheKeyOf({ url, body }: InferenceRequest, isJob = true): string | undefined {
  const key = operationOf(url).cacheKey?.(body, isJob);
  return key == null ? undefined : hash("sha256", stringifyJson([body.model ?? null, key])).slice(0, 16);
}
