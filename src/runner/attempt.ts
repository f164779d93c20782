// One attempt at a request: its engine jobs run side by side, and their events go to its writer.
import { setMaxListeners } from "node:events";
import { setImmediate } from "node:timers/promises";
import type { EngineJob, JobEnd } from "../addon/wire.js";
import { requestBytes, type Session } from "../engine/session.js";
import type { Prepared } from "../operations/operation.js";
import type { Reply } from "../operations/registry.js";
import { badRequest, messageOf, PlateauError } from "../protocol/errors.js";
import { EMPTY_RECEIPT, type Receipt, sumReceipts } from "../protocol/receipt.js";
import type { ByteBudget } from "../system/byte-budget.js";
import type { Reservation } from "./reservation.js";
import type { Attempt, Outcome, RunOptions, ServedModel, Timings } from "./runner.js";

const EVENTS_BETWEEN_YIELDS = 256;

/** The attempt fills these in as it goes, so they are known even if the engine dies. */
export type Milestones = Omit<Timings, "finishedAt">;

export interface AttemptOptions extends RunOptions {
  reservation: Reservation;
  milestones: Milestones;
}

export const CANCELLED: Attempt = { status: "cancelled", memory: EMPTY_RECEIPT };

export function failure(error: unknown, memory: Receipt = EMPTY_RECEIPT): Attempt {
  const known =
    error instanceof PlateauError ? error : new PlateauError(500, "internal_error", messageOf(error));
  return { status: "failed", error: known, memory };
}

export function outcomeOf(attempt: Attempt, milestones: Milestones, attempts: number): Outcome {
  return { ...attempt, timings: { ...milestones, finishedAt: Date.now() }, attempts };
}

/** The outcome of a request that was refused before it reached a runner. */
export function refusal(error: PlateauError): Outcome {
  return outcomeOf(failure(error), { submittedAt: Date.now() }, 1);
}

function receiptOf(end: JobEnd): Receipt {
  return {
    kv_tokens_reserved: end.kvTokensReserved,
    kv_tokens_peak: end.kvTokensPeak,
    kv_tokens_shared: end.kvTokensShared,
    kv_tokens_kept: end.kvTokensKept,
    kv_bytes_peak: end.kvBytesPeak,
    ...(end.stateBytesReserved > 0 && { state_bytes_reserved: end.stateBytesReserved }),
    ...(end.imageBytesPeak > 0 && {
      images_encoded: end.imagesEncoded,
      image_bytes_peak: end.imageBytesPeak,
    }),
    scratch_bytes_peak: end.scratchBytesPeak,
    retained_bytes: end.retainedBytes,
  };
}

/** The first engine job that goes wrong cancels the rest, and gives the error. */
export async function runAttempt(
  { session, promptBudget, model }: { session: Session; promptBudget: ByteBudget; model: ServedModel },
  { jobs, ownJobs, writer, heap }: Prepared<Reply>,
  { signal: outer, onAdmitted, reservation, milestones }: AttemptOptions,
): Promise<Attempt> {
  const promptBytes = jobs.map(requestBytes);
  const window = await reservation.take(promptBudget, { ...heap, promptBytes, slots: model.slots }, outer);
  if (!window) return CANCELLED;
  const deferredWrites: (() => void)[] = [];
  const controller = new AbortController();
  const { signal } = controller;
  if (jobs.length > 1) setMaxListeners(0, signal);
  const cancel = () => controller.abort();
  let error: unknown;
  const fail = (cause: unknown): undefined => {
    error ??= cause;
    cancel();
  };
  // Events are handled inside the reader of the engine's frames. A throw there would break every other job.
  const guarded = (listen: () => void) => {
    try {
      if (!signal.aborted) listen();
    } catch (cause) {
      fail(cause);
    }
  };
  const admit = () => {
    if (milestones.admittedAt !== undefined) return;
    milestones.admittedAt = Date.now();
    onAdmitted?.();
  };
  const run = async (job: EngineJob, index: number) => {
    const end = await session.submit(job, {
      signal,
      onAdmitted: () => guarded(admit),
      onPromptScores: (scores) => guarded(() => writer.addPromptScores?.(index, scores)),
      onMeasures: (values) => guarded(() => writer.addMeasures?.(index, values)),
      onImageError: fail,
      probes: async () => (await writer.probesOf?.(index).catch(fail)) ?? [],
      onProgress(progress) {
        if (progress.tokens.length > 0) milestones.firstTokenAt ??= Date.now();
        const write = () => writer.addProgress?.(index, progress);
        if (reservation.coversReply) guarded(write);
        else deferredWrites.push(write);
      },
    });
    if (end.ending === "refused") fail(badRequest(end.code, end.message));
    if (end.ending === "failed") fail(new PlateauError(500, "engine_error", end.message));
    return receiptOf(end);
  };
  const submit = async (job: EngineJob, index: number) =>
    (await window.pass(promptBytes[index] as number, () => run(job, index), signal)) ?? EMPTY_RECEIPT;

  if (outer?.aborted) cancel();
  outer?.addEventListener("abort", cancel);
  try {
    const receipts = await Promise.all(jobs.map(submit));
    const memory = sumReceipts(receipts);
    if (error !== undefined) return failure(error, memory);
    const cachedTokens = sumReceipts(receipts.slice(0, ownJobs)).kv_tokens_shared;
    await reservation.coverReply(heap, signal);
    if (signal.aborted) return { status: "cancelled", memory };
    for (const [index, write] of deferredWrites.splice(0).entries()) {
      if (index % EVENTS_BETWEEN_YIELDS === 0) await setImmediate();
      write();
    }
    return { status: "completed", result: await writer.finish(cachedTokens), memory };
  } finally {
    outer?.removeEventListener("abort", cancel);
  }
}
