// Control calls: questions that only a worker's tokenizer can answer. They have a queue of their own, so a worker
// that is full of jobs still answers at once.
import { type Static, Type } from "typebox";
import { PlateauError } from "../protocol/errors.js";
import { formatBytes } from "../protocol/units.js";
import { Gate } from "../system/gate.js";
import { outputOf } from "../system/side-thread.js";
import type { Broker } from "./broker.js";
import { newId } from "./ids.js";
import { FORMAT_VERSION } from "./keys.js";

export const ControlCall = Type.Union([
  Type.Object({ op: Type.Literal("tokenize"), text: Type.String(), addSpecialTokens: Type.Boolean() }),
  Type.Object({ op: Type.Literal("detokenize"), tokens: Type.Array(Type.Integer()) }),
]);
export type ControlCall = Static<typeof ControlCall>;

/** Long enough for a worker to be started from zero. */
export const CALL_DEADLINE_MS = 120_000;
const MOST_PENDING_BYTES = 64 * 2 ** 20;
const CALL_BYTES = 4096;

export class Control {
  readonly #pending = new Gate(MOST_PENDING_BYTES);

  constructor(private readonly broker: Broker) {}

  async ask<T>(model: string, call: ControlCall, signal: AbortSignal): Promise<T> {
    const bytes = CALL_BYTES + (call.op === "tokenize" ? 2 * call.text.length : 8 * call.tokens.length);
    using share = this.#pending.tryEnter(bytes);
    if (!share) {
      const message = `${formatBytes(MOST_PENDING_BYTES)} of tokenizer calls are waiting. Try again later.`;
      throw new PlateauError(429, "queue_full", message);
    }
    const id = newId("call");
    const queue = this.broker.queues.get("control", model);
    await queue.add(call.op, { v: FORMAT_VERSION, ...call }, { jobId: id });
    const answer = await this.broker.notices.answerTo(id, CALL_DEADLINE_MS, signal);
    if (answer) return outputOf(JSON.parse(answer.toString())) as T;
    await queue.remove(id);
    throw new PlateauError(503, "no_worker", `No worker for ${model} answered. Try again once one is up.`);
  }
}
