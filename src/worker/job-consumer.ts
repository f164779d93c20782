// Runs jobs. Beside those that the engine has admitted, it holds a few that wait there: they fill a slot the moment
// it frees, and keep a shared prefix alive. The rest stay in Redis, where any worker can take them.

import { parseRequest } from "../operations/accept.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { EMPTY_RECEIPT } from "../protocol/receipt.js";
import type { InferenceRequest } from "../protocol/request.js";
import { Claim, MOST_LOST_WORKERS } from "../queue/claim.js";
import { isId } from "../queue/ids.js";
import { sendTogether } from "../queue/redis.js";
import type { Outcome, RunOptions } from "../runner/runner.js";
import { ClaimWriter } from "./claim-writer.js";
import { type Consumer, type Hold, QueueConsumer, type WorkerContext } from "./consumer.js";

/** Of request bodies, which take several times their size once they are parsed and tokenized. */
const MOST_HELD_CHARACTERS = 16 * 2 ** 20;

/** How long a worker whose engine will not load leaves the queue to the others. */
const REST_MS = 2000;

export function defaultLookAhead(slots: number): number {
  return Math.max(slots, 4);
}

function parseStored(url: string, body: string, { limits }: WorkerContext): InferenceRequest | PlateauError {
  try {
    return parseRequest(url, JSON.parse(body), limits);
  } catch (error) {
    return error instanceof PlateauError ? error : badRequest("invalid_json", "The stored body is not JSON.");
  }
}

function refusal(error: PlateauError): Outcome {
  const timings = { submittedAt: Date.now(), finishedAt: Date.now() };
  return { status: "failed", error, memory: EMPTY_RECEIPT, timings, attempts: 1 };
}

export class JobConsumer implements Consumer {
  readonly #consumer: QueueConsumer;
  /** What stops each job that is held but not admitted. */
  readonly #waiting = new Set<AbortController>();
  #heldCharacters = 0;
  #resting = false;

  constructor(
    private readonly context: WorkerContext,
    lookAhead = defaultLookAhead(context.runner.model.slots),
  ) {
    this.#consumer = new QueueConsumer(context, "jobs", {
      hasRoom: () =>
        !this.#resting && this.#waiting.size < lookAhead && this.#heldCharacters < MOST_HELD_CHARACTERS,
      process: (hold) => this.#process(hold),
    });
  }

  /** Jobs that have not started go back at once. */
  drain(deadline: AbortSignal): Promise<void> {
    for (const stop of this.#waiting) stop.abort();
    return this.#consumer.drain(deadline);
  }

  async #process(hold: Hold): Promise<"done" | "hand-back"> {
    const { entry, token, signal } = hold;
    if (!isId("job", entry.id))
      throw new Error("It is not a Plateau job. Add jobs with the package's Producer.");
    const { redis, notices } = this.context;
    const stop = new AbortController();
    signal.addEventListener("abort", () => stop.abort());
    this.#waiting.add(stop);

    let claim: Claim | undefined;
    let alerted = false;
    const heed = async () => {
      alerted = true;
      const standing = await claim?.standing().catch(() => "held");
      if (standing && standing !== "held") stop.abort();
    };
    // Listening starts before the claim, so that no cancel can fall between the two.
    const unlisten = notices.listen(entry.id, heed);
    let characters = 0;
    try {
      const taken = await Claim.take(redis, entry.id, token);
      if (typeof taken === "string") return taken === "gone" ? "done" : "hand-back";
      claim = taken.claim;
      characters = taken.body.length;
      this.#heldCharacters += characters;
      if (alerted) void heed();
      const request = parseStored(claim.record.url, taken.body, this.context);
      return await this.#attempt(hold, claim, request, stop);
    } finally {
      unlisten();
      this.#waiting.delete(stop);
      this.#heldCharacters -= characters;
    }
  }

  async #attempt(
    hold: Hold,
    claim: Claim,
    request: InferenceRequest | PlateauError,
    stop: AbortController,
  ): Promise<"done" | "hand-back"> {
    const writer = new ClaimWriter(claim);
    const options: RunOptions = {
      signal: stop.signal,
      priority: claim.record.priority,
      onAdmitted: () => {
        writer.start();
        this.#waiting.delete(stop);
        this.#consumer.wake();
      },
      onChunk: (chunk) => writer.chunk(chunk),
      onRestart: () => writer.restart(),
    };
    const refused = request instanceof PlateauError;
    const outcome = refused ? refusal(request) : await this.context.runner.run(request, options);
    await writer.flush();

    const noEngine = outcome.status === "failed" && outcome.error.code === "engine_unavailable";
    if (noEngine) this.#rest();
    const interrupted = outcome.status === "cancelled" && (await claim.standing()) !== "asked";
    if (interrupted || (noEngine && claim.record.attempts < MOST_LOST_WORKERS)) {
      await claim.release(interrupted && this.#waiting.has(stop) ? "unstarted" : "started");
      return "hand-back";
    }
    // A direct call that streams has had its answer already.
    const streamed = claim.direct && !refused && request.body.stream === true;
    // Should only the entry's removal succeed, the sweeper adds it again.
    sendTogether(this.context.redis);
    const [stored] = await Promise.all([claim.finish(outcome, !streamed), hold.complete()]);
    if (stored) this.context.meter.record(outcome);
    return "done";
  }

  #rest(): void {
    this.#resting = true;
    setTimeout(() => {
      this.#resting = false;
      this.#consumer.wake();
    }, REST_MS).unref();
  }
}
