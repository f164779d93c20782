// Answers control calls. They take no slot, so they never wait behind jobs.
import { messageOf, PlateauError } from "../protocol/errors.js";
import { checkShape } from "../protocol/request-check.js";
import type { Handler } from "../queue/consumer.js";
import { answerCall, type ControlAnswer, ControlCall } from "../queue/control.js";
import { isId } from "../queue/ids.js";
import { internalQueue } from "../queue/keys.js";
import type { Runner } from "../runner/runner.js";
import type { WorkerContext } from "./context.js";

/** Enough that a short call passes a long one. */
const AT_ONCE = 4;

async function answerTo(data: unknown, runner: Runner): Promise<ControlAnswer> {
  try {
    const call = checkShape(ControlCall, data);
    if (call.op === "detokenize") return { value: await runner.detokenize(call.tokens) };
    return { value: await runner.tokenize(call.text, call.addSpecialTokens) };
  } catch (thrown) {
    const error =
      thrown instanceof PlateauError ? thrown : new PlateauError(500, "engine_error", messageOf(thrown));
    return { status: error.status, error: error.toJSON() };
  }
}

export function controlHandler({ redis, runner }: WorkerContext): Handler {
  return {
    queue: internalQueue("control", runner.model.name),
    isOwnId: (id) => isId("call", id),
    // A call is never admitted to the engine, so it counts as waiting until it is answered.
    hasRoom: ({ waiting }) => waiting < AT_ONCE,
    async process(held) {
      await answerCall(redis, String(held.entry.id), await answerTo(held.entry.data, runner));
      await held.complete();
    },
  };
}
