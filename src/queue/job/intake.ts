// Puts a job into Redis: its record, and then the queue entry that points a worker to the record.
import type { PackedRequest } from "../../operations/accept.js";
import { taskOf } from "../../operations/registry.js";
import { estimateReplyBytes } from "../../operations/reply-size.js";
import { PlateauError } from "../../protocol/errors.js";
import { cannotSee } from "../../protocol/files.js";
import { requestTooLarge } from "../../protocol/limits.js";
import { formatBytes } from "../../protocol/units.js";
import { traceSubmit } from "../../telemetry/spans.js";
import { bucketOf } from "../affinity.js";
import { FileUses } from "../file-uses.js";
import { newId } from "../ids.js";
import { FORMAT_VERSION, queueName } from "../keys.js";
import { ROOM_TOPIC } from "../packs/pack-index.js";
import { FILL_LIMITS, type Policy, storedBytesPerOwner } from "../policy.js";
import type { Queues } from "../queues.js";
import { withEarlierResponses } from "./conversations.js";
import type { JobsBroker } from "./jobs.js";
import { RECORD_BYTES } from "./library.js";
import { type JobRecord, recordOf } from "./record.js";
import { type Creation, create, MOVING, type Refusal } from "./scripts.js";
import type { Submission } from "./submission.js";

/** How long a submission that finds Redis full waits for finished jobs to move to the store. */
const ROOM_WAIT_MS = 5000;

function errorFor(refusal: Refusal, owner: string, policy: Policy, move?: string | null): PlateauError {
  if (refusal === "storage_full" || refusal === "owner_storage_full") {
    const cause =
      refusal === "storage_full"
        ? `all owners have reached --max-stored (${formatBytes(policy.maxStoredBytes)})`
        : `the owner "${owner}" have reached --max-stored-per-owner (${formatBytes(storedBytesPerOwner(policy))})`;
    const hindrance = move && move !== MOVING ? ` Finished jobs cannot move to the store: ${move}` : "";
    const message = `The stored jobs and results of ${cause}. Try again later, or delete finished jobs.${hindrance}`;
    return new PlateauError(429, "storage_full", message);
  }
  if (refusal === "conflict") {
    const message = "This Idempotency-Key was used with a different body. Give each job a key of its own.";
    return new PlateauError(422, "idempotency_conflict", message, "Idempotency-Key");
  }
  const cause =
    refusal === "queue_full"
      ? `${policy.maxWaiting} jobs are waiting or running, which is the limit for all owners together (--max-waiting).`
      : `The owner "${owner}" has ${policy.maxWaitingPerOwner} jobs waiting or running, which is its limit (--max-waiting-per-owner).`;
  return new PlateauError(429, "queue_full", `${cause} Try again later.`);
}

function checkSizes(textBytes: number, bytes: number, fill: number, policy: Policy): void {
  const { limits, maxStoredBytes } = policy;
  if (textBytes > limits.maxRequestBytes) throw requestTooLarge(limits);
  const mostBytes = storedBytesPerOwner(policy);
  if (bytes <= fill * mostBytes) return;
  const flag = mostBytes < maxStoredBytes ? "--max-stored-per-owner" : "--max-stored";
  const message =
    `The request and its result may take ${formatBytes(bytes)}, and ${flag} ` +
    `(${formatBytes(mostBytes)}) has room for ${formatBytes(fill * mostBytes)}. Ask for fewer tokens, choices or logprobs.`;
  throw new PlateauError(400, "result_too_large", message);
}

/** An entry is only a pointer. BullMQ ignores one whose id it already has, so adding it twice is harmless. */
export async function enqueue(queues: Queues, job: Pick<JobRecord, "id" | "owner" | "model" | "priority">) {
  const options = { jobId: job.id, priority: job.priority };
  await queues.get("jobs", job.model, job.owner).add("job", { v: FORMAT_VERSION }, options);
}

/** A worker knows no aliases. Of two equal keys the last counts, so the name is replaced without parsing the body. */
function bodyFor({ json, model }: PackedRequest, name: string): Buffer {
  const body = Buffer.from(json.buffer, json.byteOffset, json.length);
  if (model === undefined || model === name) return body;
  return Buffer.concat([body.subarray(0, -"}".length), Buffer.from(`,"model":${JSON.stringify(name)}}`)]);
}

/** Tries again while finished jobs are making room, or if the job of its idempotency key has just been erased. */
async function createWithRoom(
  broker: JobsBroker,
  { owner, idempotency }: Submission,
  policy: Policy,
  tryToCreate: () => Promise<Creation>,
): Promise<{ record: JobRecord; repeated: boolean }> {
  const giveUpAt = Date.now() + ROOM_WAIT_MS;
  using room = broker.notices.watch(ROOM_TOPIC);
  for (;;) {
    const [verdict, detail] = await tryToCreate();
    if (verdict === "stored" || verdict === "repeated")
      return { record: recordOf(detail), repeated: verdict === "repeated" };
    if (verdict === "archived") {
      const record = await broker.jobs.atPlace("", detail);
      if (!record) continue;
      if (record.fingerprint !== idempotency?.fingerprint) throw errorFor("conflict", owner, policy);
      return { record, repeated: true };
    }
    if (detail !== MOVING || Date.now() >= giveUpAt) throw errorFor(verdict, owner, policy, detail);
    await room.changed(giveUpAt - Date.now());
  }
}

export async function submitJob(
  broker: JobsBroker,
  submission: Submission,
  policy: Policy,
): Promise<{ record: JobRecord; repeated: boolean }> {
  const { redis, queues, models } = broker;
  const { owner, priority, timeoutMs, idempotency, direct, webhookUrl = "", metadata = "{}" } = submission;
  const { request, fields: turnFields } = await withEarlierResponses(
    broker,
    owner,
    submission.request,
    policy.limits.maxRequestBytes,
  );
  const { model, name } = await models.route(request.model, taskOf(request.url));
  const { inlineBytes, fileIds } = request;
  if ((inlineBytes > 0 || fileIds.length > 0) && !model.sees) throw cannotSee(name, await models.seeing());
  const body = bodyFor(request, name);
  const requestBytes = body.length;
  const settings = request.storage?.settings ?? "";
  const keptBytes = RECORD_BYTES + Buffer.byteLength(metadata + webhookUrl + settings);
  const bytes = keptBytes + requestBytes + estimateReplyBytes(request.reply, model);
  const fill = FILL_LIMITS[direct ? "calls" : "jobs"];
  checkSizes(requestBytes - inlineBytes, bytes, fill, policy);

  const terms = {
    owner,
    bytes,
    timeoutMs,
    maxWaiting: policy.maxWaiting,
    maxBytes: fill * policy.maxStoredBytes,
    maxOwnerWaiting: policy.maxWaitingPerOwner ?? policy.maxWaiting,
    maxOwnerBytes: fill * storedBytesPerOwner(policy),
    idempotency: idempotency?.name ?? "",
    fingerprint: idempotency?.fingerprint ?? "",
  };
  const fields = {
    v: FORMAT_VERSION,
    owner,
    model: model.name,
    queue: queueName("jobs", model.name),
    url: request.url,
    request: body,
    priority,
    metadata,
    webhook: webhookUrl,
    direct: direct ? 1 : "",
    ...(direct ? { retention: timeoutMs } : turnFields),
    ...(request.cacheKey && { bucket: bucketOf(owner, request.cacheKey) }),
    ...(settings && { settings }),
    ...(request.storage?.mode && { response: request.storage.mode }),
  };
  const tryToCreate = (id: string) =>
    traceSubmit({ kind: "job", id, model: model.name, caller: submission.carrier }, async (trace) => {
      if (fileIds.length > 0) await new FileUses(redis).note({ id, owner, fileIds });
      // Both are sent at once, to share one disk sync. If only the record arrives, the sweeper adds the entry.
      const [creation] = await Promise.all([
        create(
          redis,
          { id, ...terms },
          Object.entries({ ...fields, trace: trace ? JSON.stringify(trace) : "" }).flat(),
        ),
        enqueue(queues, { id, owner, model: model.name, priority }),
      ]);
      // A worker that takes the entry first finds no record, and drops it.
      if (creation[0] !== "stored") await queues.get("jobs", model.name, owner).remove(id);
      return creation;
    });
  return await createWithRoom(broker, submission, policy, () => tryToCreate(newId("job")));
}
