// The Idempotency-Key header, on the routes that store a job, a file or a batch.
import type { FastifyReply, FastifyRequest } from "fastify";
import { Type } from "typebox";
import { withAttachmentsStored } from "../hosted/attachments.js";
import { submitJob } from "../queue/job/intake.js";
import type { JobRecord } from "../queue/job/record.js";
import type { Sender, Submission } from "../queue/job/submission.js";
import type { ApiContext } from "./context.js";

export const IdempotencyHeaders = Type.Object({
  "idempotency-key": Type.Optional(
    Type.String({
      description: "The same key and body give the same job, file or batch, for as long as it is kept.",
    }),
  ),
});

export function senderOf({ owner, headers }: FastifyRequest): Sender {
  return { owner, idempotencyKey: headers["idempotency-key"] as string | undefined };
}

export function markRepeat(reply: FastifyReply, repeated: boolean): void {
  if (repeated) reply.header("idempotent-replayed", "true");
}

/** Gives the new job, or the one that the key already names. The reply says which. */
export async function submitOnce(
  context: ApiContext,
  reply: FastifyReply,
  submission: Submission,
): Promise<JobRecord> {
  const carrier = reply.request.headers;
  const { record, repeated } = await withAttachmentsStored(
    context,
    submission.owner,
    submission.request,
    (request) => submitJob(context, { ...submission, request, carrier }, context.policy),
  );
  markRepeat(reply, repeated);
  return record;
}
