// Answers control calls. They take no slot, so they never wait behind jobs. Each has a deadline and one attempt,
// since its caller can ask again, and a call that kills a worker should not reach a second one.
import { messageOf, PlateauError } from "../protocol/errors.js";
import { checkShape } from "../protocol/request-check.js";
import type { Handler } from "../queue/consumer/consumer.js";
import { NO_CUTOFFS } from "../queue/consumer/entry-source.js";
import type { HeldEntry } from "../queue/consumer/held-entry.js";
import { CALL_DEADLINE_MS, ControlCall } from "../queue/control.js";
import { isId } from "../queue/ids.js";
import { internalQueue } from "../queue/keys.js";
import type { Runner } from "../runner/runner.js";
import { answerOf } from "../system/side-thread.js";
import { untilAborted } from "../system/until-aborted.js";
import type { WorkerContext } from "./context.js";
import type { WorkerModel } from "./task.js";

/** Enough that a short call passes a long one. */
const AT_ONCE = 4;

const WORKER_LOST = new PlateauError(
  500,
  "worker_lost",
  "A worker died or stalled while it held this call, so it was not tried again.",
);

async function resultOf({ entry, lostWorkers }: HeldEntry, runner: Runner): Promise<unknown> {
  if (lostWorkers > 0) throw WORKER_LOST;
  const call = checkShape(ControlCall, entry.data);
  if (call.op === "detokenize") return runner.detokenize(call.tokens);
  return runner.tokenize(call.text, call.addSpecialTokens);
}

function failAsEngine(error: unknown): never {
  throw error instanceof PlateauError ? error : new PlateauError(500, "engine_error", messageOf(error));
}

export function controlSource(
  { notices }: WorkerContext,
  { runner }: WorkerModel,
  mostBytes: number,
): Handler {
  return {
    queue: internalQueue("control", runner.model.name),
    isOwnId: (id) => isId("call", id),
    roomBeside(held) {
      const bytes = held.reduce((sum, each) => sum + each.bytes, 0);
      return held.length < AT_ONCE && bytes < mostBytes ? NO_CUTOFFS : undefined;
    },
    async process(held) {
      const leftMs = held.entry.timestamp + CALL_DEADLINE_MS - Date.now();
      if (leftMs <= 0) return held.complete();
      const deadline = AbortSignal.timeout(Math.min(leftMs, CALL_DEADLINE_MS));
      const answer = await answerOf(() => untilAborted(resultOf(held, runner), deadline).catch(failAsEngine));
      const [, code] = "refusal" in answer ? answer.refusal : [];
      if (code === "engine_unavailable") return held.postpone();
      await notices.answer(String(held.entry.id), JSON.stringify(answer));
      await held.complete();
    },
  };
}
