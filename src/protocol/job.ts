// What a caller submits as a job, and the statuses that a job goes through.

import { type Static, Type } from "typebox";
import { PlateauError } from "./errors.js";
import { stringifyJson } from "./json.js";
import { check, quote } from "./request-check.js";
import { maybe } from "./schema.js";

export const DEFAULT_OWNER = "default";
export const OWNER = /^[\w.@-]{1,64}$/;

export const DEFAULT_PRIORITY = 5;
export const DEFAULT_TIMEOUT_SECONDS = 24 * 3600;

const MAX_METADATA_BYTES = 16 * 1024;

export const FINAL_STATUSES = ["completed", "failed", "cancelled", "expired"] as const;
export const JOB_STATUSES = ["queued", "in_progress", ...FINAL_STATUSES] as const;
export type JobStatus = (typeof JOB_STATUSES)[number];

/** A batch has the same final statuses as a job. */
export function isFinal(status: string): boolean {
  return FINAL_STATUSES.some((final) => final === status);
}

export const Metadata = Type.Unsafe<Record<string, unknown>>({
  type: "object",
  additionalProperties: true,
  description: "Any JSON object of up to 16 KiB. It comes back unchanged, in webhooks too.",
});
export type Metadata = Static<typeof Metadata>;

export function checkMetadata(metadata: unknown): void {
  const bytes = Buffer.byteLength(stringifyJson(metadata ?? {}));
  check(
    bytes <= MAX_METADATA_BYTES,
    "metadata",
    `has ${bytes} bytes, over the limit of ${MAX_METADATA_BYTES}.`,
  );
}

/** The fields of a submission beside its `url` and `body`. */
export const JOB_SETTINGS = {
  webhook_url: maybe(Type.String(), "Gets a signed event when the job ends."),
  priority: maybe(
    Type.Integer({ minimum: 1, maximum: 10 }),
    `1 runs soonest. The default is ${DEFAULT_PRIORITY}.`,
  ),
  timeout_seconds: maybe(
    Type.Number({ minimum: 0.001, maximum: 365 * 24 * 3600 }),
    "From submission. The job then ends as expired, queued or running. The default is a day.",
  ),
  metadata: maybe(Metadata),
};

/** Another owner's job gets the same answer as one that never was. */
export function jobNotFound(id: string): PlateauError {
  const message = `There is no job ${quote(id)}. It may have been deleted, or be past its retention.`;
  return new PlateauError(404, "job_not_found", message, "id");
}
