// One attempt at a request in one loaded engine, from its body to its outcome.
import { setMaxListeners } from "node:events";
import { EngineGone } from "../addon/link.js";
import type { EngineJob, JobEnd, Progress, Scores } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import { ChatWriter } from "../operations/chat-writer.js";
import { CompletionWriter } from "../operations/completion-writer.js";
import { badRequest, messageOf, PlateauError } from "../protocol/errors.js";
import { EMPTY_RECEIPT, type Receipt, sumReceipts } from "../protocol/receipt.js";
import type { Reply } from "../protocol/reply.js";
import { CHAT_URL, type GenerationRequest } from "../protocol/request.js";
import type { Outcome, RunOptions, Timings } from "./runner.js";
import type { Translator } from "./translator.js";

type Ending =
  | { status: "completed"; result: Reply }
  | { status: "failed"; error: PlateauError }
  | { status: "cancelled" };

/** An outcome, but for what only the runner knows. */
export type Attempt = Ending & { memory: Receipt };

/** Written to as the attempt goes, so that it survives the engine. */
export type Milestones = Omit<Timings, "finishedAt">;

export const CANCELLED: Attempt = { status: "cancelled", memory: EMPTY_RECEIPT };

export function failure(error: unknown, memory: Receipt = EMPTY_RECEIPT): Attempt {
  const known =
    error instanceof PlateauError ? error : new PlateauError(500, "internal_error", messageOf(error));
  return { status: "failed", error: known, memory };
}

export function outcomeOf(attempt: Attempt, milestones: Milestones, attempts: number): Outcome {
  return { ...attempt, timings: { ...milestones, finishedAt: Date.now() }, attempts };
}

function receiptOf(end: JobEnd): Receipt {
  return {
    kv_tokens_reserved: end.kvTokensReserved,
    kv_tokens_peak: end.kvTokensPeak,
    kv_tokens_shared: end.kvTokensShared,
    kv_bytes_peak: end.kvBytesPeak,
    scratch_bytes_peak: end.scratchBytesPeak,
    retained_bytes: end.retainedBytes,
  };
}

interface Listener {
  admitted(): void;
  scored(job: number, scores: Scores): void;
  progressed(job: number, progress: Progress): void;
}

/** Runs a request's jobs side by side. The first that goes wrong cancels the rest, and gives the `error`. */
async function submitAll(session: Session, jobs: EngineJob[], listener: Listener, outer?: AbortSignal) {
  const controller = new AbortController();
  const { signal } = controller;
  if (jobs.length > 1) setMaxListeners(0, signal);
  const cancel = () => controller.abort();
  let error: unknown;
  const fail = (cause: unknown) => {
    error ??= cause;
    cancel();
  };
  // These run inside the reader of the engine's frames, which every other job depends on.
  const guarded = (listen: () => void) => {
    try {
      if (!signal.aborted) listen();
    } catch (cause) {
      fail(cause);
    }
  };
  const submit = async (job: EngineJob, index: number) => {
    const end = await session.submit(job, {
      signal,
      onAdmitted: () => guarded(listener.admitted),
      onPromptScores: (scores) => guarded(() => listener.scored(index, scores)),
      onProgress: (progress) => guarded(() => listener.progressed(index, progress)),
    });
    if (end.ending === "refused") fail(badRequest(end.code, end.message));
    if (end.ending === "failed") fail(new PlateauError(500, "engine_error", end.message));
    return receiptOf(end);
  };

  if (outer?.aborted) cancel();
  outer?.addEventListener("abort", cancel);
  try {
    const memory = sumReceipts(await Promise.all(jobs.map(submit)));
    return { memory, error, cancelled: signal.aborted };
  } finally {
    outer?.removeEventListener("abort", cancel);
  }
}

/** Rejects only with EngineGone. */
export async function generate(
  translator: Translator,
  request: GenerationRequest,
  options: RunOptions,
  milestones: Milestones,
): Promise<Attempt> {
  try {
    const { session } = translator;
    const { model, jobs, newCallParser } = await translator.translate(request, options.priority);
    const settings = {
      model,
      jobs,
      facts: session.facts,
      vocabulary: session.vocabulary,
      onChunk: options.onChunk,
    };
    const writer =
      request.url === CHAT_URL
        ? new ChatWriter(request.body, settings, newCallParser)
        : new CompletionWriter(request.body, settings);
    const listener: Listener = {
      admitted() {
        if (milestones.admittedAt !== undefined) return;
        milestones.admittedAt = Date.now();
        options.onAdmitted?.();
      },
      scored: (job, scores) => writer.addPromptScores(job, scores),
      progressed(job, progress) {
        if (progress.tokens.length > 0) milestones.firstTokenAt ??= Date.now();
        writer.addProgress(job, progress);
      },
    };
    const { memory, error, cancelled } = await submitAll(session, jobs, listener, options.signal);
    if (error !== undefined) return failure(error, memory);
    if (cancelled) return { status: "cancelled", memory };
    return { status: "completed", result: writer.finish(memory.kv_tokens_shared), memory };
  } catch (error) {
    if (error instanceof EngineGone) throw error;
    return failure(error);
  }
}
