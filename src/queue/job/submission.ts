// Turns what a caller sent into a job that is ready to be stored. The API and the producer both come this way.

import { createHash } from "node:crypto";
import { type Static, Type } from "typebox";
import { acceptRequest, type PackedRequest, packRequest } from "../../operations/accept.js";
import { OPERATIONS, type OperationBody, type OperationUrl } from "../../operations/registry.js";
import { badRequest } from "../../protocol/errors.js";
import {
  checkMetadata,
  DEFAULT_PRIORITY,
  DEFAULT_TIMEOUT_SECONDS,
  JOB_SETTINGS,
} from "../../protocol/job.js";
import { stringifyJson } from "../../protocol/json.js";
import type { Limits } from "../../protocol/limits.js";
import { checkJsonDepth, checkShape, isRecord } from "../../protocol/request-check.js";
import type { Effort } from "../../system/side-thread.js";
import type { Carrier } from "../../telemetry/trace-context.js";
import { parseWebhookUrl } from "../../webhook/destination.js";

const LONGEST_IDEMPOTENCY_KEY = 255;

const url = Type.Unsafe<OperationUrl>(Type.Enum(OPERATIONS.map((operation) => operation.url)));
const body = Type.Unsafe<OperationBody>(Type.Union(OPERATIONS.map((operation) => operation.bodySchema)));

export const JobSubmission = Type.Object({ url, body, ...JOB_SETTINGS });
export type JobSubmission = Static<typeof JobSubmission>;

/** The body is checked apart, once the URL has said which kind it is. */
const Envelope = Type.Object(
  { url, body: Type.Object({}), ...JOB_SETTINGS },
  { additionalProperties: false },
);

export interface Caller {
  owner: string;
  /** Where the caller's `traceparent` is, if it has one. */
  carrier?: Carrier;
}

/** Who sends a request, and the Idempotency-Key that it came with. */
export interface Sender {
  owner: string;
  idempotencyKey?: string;
}

export interface Submission extends Caller {
  request: PackedRequest;
  priority: number;
  timeoutMs: number;
  /** As JSON. */
  metadata?: string;
  webhookUrl?: string;
  idempotency?: { name: string; fingerprint: string };
  /** Its caller is waiting for the HTTP response, so it is in no list, and is kept only for `timeoutMs` after it ends. */
  direct?: boolean;
}

/** Two bodies that differ only in the order of their keys are the same body. */
function digest(value: unknown): string {
  const sorted = (_key: string, item: unknown) => {
    if (typeof item === "bigint") return String(item);
    return isRecord(item)
      ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1)))
      : item;
  };
  return createHash("sha256").update(JSON.stringify(value, sorted)).digest("base64url");
}

export function idempotencyOf(
  { owner, idempotencyKey: key }: Sender,
  sent: unknown,
): Submission["idempotency"] {
  if (key === undefined) return undefined;
  if (key.length === 0 || key.length > LONGEST_IDEMPOTENCY_KEY) {
    const message = `Idempotency-Key has ${key.length} characters, and must have 1 to ${LONGEST_IDEMPOTENCY_KEY}.`;
    throw badRequest("invalid_value", message, "Idempotency-Key");
  }
  return { name: digest([owner, key]), fingerprint: digest(sent) };
}

export function parseSubmission(
  sent: unknown,
  limits: Limits,
  { idempotencyKey, ...caller }: Caller & Sender,
  effort: Effort = "full",
  pack = packRequest,
): Submission {
  if (isRecord(sent)) checkJsonDepth(sent.metadata, limits.maxJsonDepth, "metadata");
  const { url, body, priority, timeout_seconds, metadata, webhook_url } = checkShape(Envelope, sent);
  checkMetadata(metadata);
  if (webhook_url != null) parseWebhookUrl(webhook_url);
  const request = acceptRequest(url, body, limits, effort);
  // This goes first, since `pack` may change the body.
  const idempotency = idempotencyOf({ owner: caller.owner, idempotencyKey }, sent);
  return {
    ...caller,
    request: pack(request),
    priority: priority ?? DEFAULT_PRIORITY,
    timeoutMs: Math.ceil(1000 * (timeout_seconds ?? DEFAULT_TIMEOUT_SECONDS)),
    metadata: stringifyJson(metadata ?? {}),
    webhookUrl: webhook_url ?? undefined,
    idempotency,
  };
}
