// Answers control calls. They take no slot, so they never wait behind jobs.
import { Type } from "typebox";
import { badRequest, messageOf, PlateauError } from "../protocol/errors.js";
import { checkShape } from "../protocol/request-check.js";
import type { Handler } from "../queue/consumer.js";
import { answerCall, type ControlAnswer, type ControlCall } from "../queue/control.js";
import { isId } from "../queue/ids.js";
import { internalQueue } from "../queue/keys.js";
import type { Runner } from "../runner/runner.js";
import type { WorkerContext } from "./context.js";

/** Enough that a short call passes a long one. */
const AT_ONCE = 4;

const Call = Type.Union([
  Type.Object({ op: Type.Literal("tokenize"), text: Type.String(), addSpecialTokens: Type.Boolean() }),
  Type.Object({ op: Type.Literal("detokenize"), tokens: Type.Array(Type.Integer()) }),
]);

function asPlateauError(error: unknown): PlateauError {
  if (error instanceof PlateauError) return error;
  if (error instanceof RangeError) return badRequest("invalid_value", error.message, "tokens");
  return new PlateauError(500, "engine_error", messageOf(error));
}

async function answerTo(data: unknown, runner: Runner): Promise<ControlAnswer> {
  try {
    const call: ControlCall = checkShape(Call, data);
    if (call.op === "detokenize") return { value: await runner.detokenize(call.tokens) };
    return { value: await runner.tokenize(call.text, call.addSpecialTokens) };
  } catch (thrown) {
    const error = asPlateauError(thrown);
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
