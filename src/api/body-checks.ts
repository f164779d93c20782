// Parses and checks each kind of JSON body. These run on the side thread when the body is large or its schema
// costly, so each gives back only what is cheap to copy and to hold.
import { Type } from "typebox";
import { packWithAttachments } from "../hosted/attachments.js";
import { type CheckedBatch, NewBatch } from "../hosted/batch-record.js";
import { acceptRequest } from "../operations/accept.js";
import { operationOf } from "../operations/registry.js";
import { checkMetadata } from "../protocol/job.js";
import { stringifyJson } from "../protocol/json.js";
import { parseBody } from "../protocol/json-body.js";
import type { Limits } from "../protocol/limits.js";
import { checkJsonDepth, checkShape } from "../protocol/request-check.js";
import { integer, maybe } from "../protocol/schema.js";
import { idempotencyOf, parseSubmission, type Sender } from "../queue/job/submission.js";
import { defineTask, type Effort } from "../system/side-thread.js";

export interface Body<Extra> {
  bytes: Uint8Array;
  limits: Limits;
  extra: Extra;
}

const model = maybe(Type.String());
export const Tokens = Type.Array(integer(0));
export const DetokenizeBody = Type.Object({ model, tokens: Tokens });
export const TokenizeBody = Type.Object({
  model,
  prompt: Type.String(),
  add_special_tokens: Type.Optional(
    Type.Boolean({ description: "Adds BOS or EOS where the model asks for them. The default is true." }),
  ),
});

export function checkJob({ bytes, limits, extra }: Body<Sender>, effort: Effort) {
  return parseSubmission(parseBody(bytes, limits), limits, extra, effort, packWithAttachments);
}

export function checkCall({ bytes, limits, extra }: Body<Sender & { url: string }>, effort: Effort) {
  const sent = parseBody(bytes, limits);
  const request = acceptRequest(extra.url, sent, limits, effort);
  const isStored = operationOf(request.url).storage?.termsOf(request.body).mode;
  // The key's fingerprint goes first, since packing changes the body.
  return { idempotency: isStored && idempotencyOf(extra, sent), request: packWithAttachments(request) };
}

export function checkTokenize({ bytes, limits }: Body<null>) {
  const { model, prompt, add_special_tokens } = checkShape(TokenizeBody, parseBody(bytes, limits));
  return { model: model ?? undefined, text: prompt, addSpecialTokens: add_special_tokens ?? true };
}

export function checkDetokenize({ bytes, limits }: Body<null>) {
  const { model, tokens } = checkShape(DetokenizeBody, parseBody(bytes, limits));
  return { model: model ?? undefined, tokens: Int32Array.from(tokens) };
}

export function checkBatch({ bytes, limits, extra }: Body<Sender>): CheckedBatch {
  const sent = parseBody(bytes, limits);
  const { metadata = null, ...batch } = checkShape(NewBatch, sent);
  checkJsonDepth(metadata, limits.maxJsonDepth, "metadata");
  checkMetadata(metadata);
  const expiry = batch.output_expires_after;
  return {
    ...batch,
    idempotency: idempotencyOf(extra, sent),
    metadataJson: stringifyJson(metadata),
    output_expires_after: expiry && { anchor: expiry.anchor, seconds: expiry.seconds },
  };
}

export const BODY_CHECKS = {
  job: defineTask(import.meta.url, checkJob),
  call: defineTask(import.meta.url, checkCall),
  tokenize: defineTask(import.meta.url, checkTokenize),
  detokenize: defineTask(import.meta.url, checkDetokenize),
  batch: defineTask(import.meta.url, checkBatch),
};
