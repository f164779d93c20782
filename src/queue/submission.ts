// Turns what a caller sent into a job that is ready to be stored. The API and the producer both come this way.
import { createHash } from "node:crypto";
import { acceptRequest } from "../operations/accept.js";
import { badRequest } from "../protocol/errors.js";
import { checkEnvelope, DEFAULT_PRIORITY, DEFAULT_TIMEOUT_SECONDS, type Metadata } from "../protocol/job.js";
import type { Limits } from "../protocol/limits.js";
import type { GenerationRequest } from "../protocol/request.js";
import { checkJsonDepth, isRecord } from "../protocol/request-check.js";
import type { Carrier } from "../telemetry/trace-context.js";
import { parseWebhookUrl } from "../webhook/destination.js";

const LONGEST_IDEMPOTENCY_KEY = 255;

export interface Caller {
  owner: string;
  /** Where the caller's `traceparent` is, if it has one. */
  carrier?: Carrier;
}

export interface Submission extends Caller {
  request: GenerationRequest;
  priority: number;
  timeoutMs: number;
  metadata?: Metadata;
  webhookUrl?: string;
  idempotency?: { name: string; fingerprint: string };
  /** Its caller waits on the line, so it is in no list, and is kept only for `timeoutMs` after it ends. */
  direct?: boolean;
}

/** Two bodies that differ only in the order of their keys are the same body. */
function digest(value: unknown): string {
  const sorted = (_key: string, item: unknown) =>
    isRecord(item) ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item;
  return createHash("sha256").update(JSON.stringify(value, sorted)).digest("base64url");
}

function idempotencyOf(owner: string, key: string, sent: unknown): Submission["idempotency"] {
  if (key.length === 0 || key.length > LONGEST_IDEMPOTENCY_KEY) {
    const message = `Idempotency-Key has ${key.length} characters, and must have 1 to ${LONGEST_IDEMPOTENCY_KEY}.`;
    throw badRequest("invalid_value", message, "Idempotency-Key");
  }
  return { name: digest([owner, key]), fingerprint: digest(sent) };
}

export function parseSubmission(
  sent: unknown,
  limits: Limits,
  { idempotencyKey, ...caller }: Caller & { idempotencyKey?: string },
): Submission {
  if (isRecord(sent)) checkJsonDepth(sent.metadata, limits.maxJsonDepth, "metadata");
  const { url, body, priority, timeout_seconds, metadata, webhook_url } = checkEnvelope(sent);
  if (webhook_url != null) parseWebhookUrl(webhook_url);
  return {
    ...caller,
    request: acceptRequest(url, body, limits),
    priority: priority ?? DEFAULT_PRIORITY,
    timeoutMs: Math.ceil(1000 * (timeout_seconds ?? DEFAULT_TIMEOUT_SECONDS)),
    metadata: metadata ?? undefined,
    webhookUrl: webhook_url ?? undefined,
    idempotency: idempotencyKey === undefined ? undefined : idempotencyOf(caller.owner, idempotencyKey, sent),
  };
}
