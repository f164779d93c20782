// Pictures and PDFs that came inside a request. They wait in the store as hidden files, so that Redis has only their ids,
// and are erased once no job needs them.
import { filesOf, type PackedRequest, packRequest } from "../operations/accept.js";
import { errorCode, messageOf } from "../protocol/errors.js";
import { base64Of } from "../protocol/files.js";
import { isFinal } from "../protocol/job.js";
import type { InferenceRequest } from "../protocol/request.js";
import { FILE_CHECKS_TOPIC, type FileUser, FileUses } from "../queue/file-uses.js";
import { newId } from "../queue/ids.js";
import type { JobRecord } from "../queue/job/record.js";
import { asOutage } from "../queue/outage.js";
import type { HostedContext } from "./context.js";

/** A shorter data: URL costs Redis less than a trip to the store is worth. */
const LEAST_CHARACTERS = 16 * 2 ** 10;

/** Storing a request's files and making its job take far less. */
const SUBMISSION_MS = 10 * 60_000;
const CHECK_LEASE_MS = 20_000;
const LEAST_CHECK_SPACING_MS = 1000;
const DAY_MS = 86_400_000;

/** An attachment also has an expiry, in case Redis loses its uses. It stays this far ahead for as long as a job needs it. */
const marginMs = ({ retentionMs }: HostedContext) => retentionMs + 7 * DAY_MS;

/** As `packRequest`, but each long data: URL is replaced by a new file's id. It changes the body. */
export function packWithAttachments(request: InferenceRequest): PackedRequest {
  const attachments = new Map<string, { id: string; content: Uint8Array }>();
  for (const { source, replace } of filesOf(request)) {
    const base64 = base64Of(source) ?? "";
    if (base64.length < LEAST_CHARACTERS) continue;
    const attachment = attachments.get(source) ?? {
      id: newId("file"),
      content: Buffer.from(base64, "base64"),
    };
    attachments.set(source, attachment);
    replace(attachment.id);
  }
  return { ...packRequest(request), attachments: [...attachments.values()] };
}

/** Undoes `packWithAttachments`. */
function withAttachmentsInline({ attachments = [], ...request }: PackedRequest): PackedRequest {
  const contents = new Map(attachments.map(({ id, content }) => [id, Buffer.from(content)]));
  const text = new TextDecoder().decode(request.json).replace(/file_[0-9a-f]{32}/g, (id) => {
    return contents.has(id) ? `data:;base64,${contents.get(id)?.toString("base64")}` : id;
  });
  const json = Buffer.from(text);
  const inlineBytes = request.inlineBytes + json.length - request.json.length;
  return { ...request, json, inlineBytes, fileIds: request.fileIds.filter((id) => !contents.has(id)) };
}

/** Stores the request's attachments, and keeps them while `submit` makes a job that names them. */
export async function withAttachmentsStored<Submitted>(
  context: HostedContext,
  owner: string,
  request: PackedRequest,
  submit: (request: PackedRequest) => Promise<Submitted>,
): Promise<Submitted> {
  const { attachments = [] } = request;
  if (attachments.length === 0) return submit(request);
  const uses = new FileUses(context.redis);
  // The submission counts as a job that is never found, so its files go even if this process is killed.
  const submission = { id: newId("submission"), owner, fileIds: attachments.map(({ id }) => id) };
  await uses.note(submission, SUBMISSION_MS);
  try {
    const eraseAt = Date.now() + 2 * marginMs(context);
    for (const { id, content } of attachments) await context.files.attach({ id, owner, eraseAt }, content);
    return await submit(request);
  } catch (error) {
    // This API's store is not the one that has the files, so the pictures wait in Redis, as a Producer's do.
    if (errorCode(error) === "wrong_store") return await submit(withAttachmentsInline(request));
    throw error;
  } finally {
    uses.checkIn(0, submission.id).catch(() => {});
  }
}

/** A failed or expired job can be retried, and a stored response can be gone on from. */
const needsFiles = ({ status, response }: JobRecord) =>
  status === "completed" ? Boolean(response) : status !== "cancelled";

async function check(
  context: HostedContext,
  uses: FileUses,
  { id, owner, fileIds }: FileUser,
): Promise<void> {
  const { files, retentionMs } = context;
  const named = await Promise.all(fileIds.map((fileId) => files.read(fileId)));
  const attachments = named.flatMap((file) => (file?.purpose === "attachment" ? [file] : []));
  // A job that names only uploads need not be followed, as they have a retention of their own.
  const job = attachments.length > 0 && (await context.jobs.find(owner, id));
  if (!job || !needsFiles(job)) {
    return uses.release(id, async (fileId) => {
      if (attachments.some((file) => file.id === fileId)) await files.erase(fileId);
    });
  }
  const now = Date.now();
  for (const file of attachments)
    if (Number(file.eraseAt) < now + marginMs(context))
      await files.update(file, { eraseAt: now + 2 * marginMs(context) });
  // The older a job is, the less often it is checked.
  const untilErasedMs = isFinal(job.status) ? Number(job.finishedAt) + retentionMs - now : Infinity;
  const waitMs = Math.min((now - job.createdAt) / 2, untilErasedMs, DAY_MS);
  await uses.checkIn(Math.max(waitMs, LEAST_CHECK_SPACING_MS), id);
}

/** Until `signal` aborts. Any number of APIs may run it. */
export async function keepErasingAttachments(context: HostedContext, signal: AbortSignal): Promise<void> {
  const uses = new FileUses(context.redis);
  const report = (error: unknown) => {
    if (!asOutage(error) && errorCode(error) !== "wrong_store" && !signal.aborted)
      context.log.warn(`The pictures of finished jobs cannot be erased now: ${messageOf(error)}`);
  };
  let hasTheFiles = false;
  const checkDue = async () => {
    // Any read throws in an API that has another store, which must leave the checks to those that can make them.
    if (!hasTheFiles) await context.files.read(newId("file"));
    hasTheFiles = true;
    const { due, quietMs } = await uses.takeDue(CHECK_LEASE_MS);
    await Promise.all(due.map((user) => check(context, uses, user).catch(report)));
    return due.length > 0 ? 0 : quietMs;
  };
  using watch = context.notices.watch(FILE_CHECKS_TOPIC);
  while (!signal.aborted) {
    const quietMs = (await checkDue().catch(report)) ?? CHECK_LEASE_MS;
    if (quietMs > 0) await watch.changed(quietMs, signal);
  }
}
