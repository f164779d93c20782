// Runs the jobs that came through the API or the Producer. An entry only points to the job's record in Redis.

import { parseRequest } from "../operations/accept.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { parseJson } from "../protocol/json.js";
import type { Limits } from "../protocol/limits.js";
import type { InferenceRequest } from "../protocol/request.js";
import { Claim } from "../queue/claim.js";
import type { Handler } from "../queue/consumer.js";
import type { HeldEntry } from "../queue/held-entry.js";
import { isId } from "../queue/ids.js";
import { internalQueue } from "../queue/keys.js";
import { sendTogether } from "../queue/redis.js";
import { refusal } from "../runner/attempt.js";
import { ReplyHold } from "../runner/reply-hold.js";
import type { RunOptions } from "../runner/runner.js";
import { logFailure } from "../telemetry/failure-log.js";
import { ClaimWriter } from "./claim-writer.js";
import type { WorkerContext } from "./context.js";
import { cutoffsBeside, ITEM_BYTES } from "./look-ahead.js";
import { isForAnotherWorker } from "./peers.js";

function parseStored(url: string, body: string, limits: Limits): InferenceRequest | PlateauError {
  try {
    return parseRequest(url, parseJson(body), limits);
  } catch (error) {
    return error instanceof PlateauError ? error : badRequest("invalid_json", "The stored body is not JSON.");
  }
}

async function runClaimed(
  context: WorkerContext,
  held: HeldEntry,
  claim: Claim,
  request: InferenceRequest | PlateauError,
): Promise<void> {
  const writer = new ClaimWriter(claim);
  using hold = new ReplyHold();
  const options: RunOptions = {
    hold,
    signal: held.signal,
    owner: claim.record.owner,
    priority: claim.record.priority,
    jobId: claim.record.id,
    onAdmitted() {
      writer.start();
      held.start();
    },
    onChunk: (chunk) => writer.chunk(chunk),
    onRestart: () => writer.restart(),
  };
  const refused = request instanceof PlateauError;
  const runner = context.peers.runnerFor(held, "job");
  const outcome = refused ? refusal(request) : await runner.run(request, options);
  const terminalChunks = await writer.flush();

  const interrupted = outcome.status === "cancelled" && (await claim.state()) !== "stop-requested";
  if (interrupted || isForAnotherWorker(outcome)) {
    await claim.release(held.waiting ? "unstarted" : "started");
    return interrupted ? held.handBack() : held.postpone();
  }
  // A direct call that streams has had its answer already.
  const streamed = claim.direct && !refused && request.body.stream === true;
  // Either write may fail alone. The sweeper adds an entry that is missing, and a worker drops one that is left over.
  sendTogether(context.redis);
  const [stored] = await Promise.all([
    claim.finish(outcome, { keepResult: !streamed, terminalChunks }),
    held.complete().catch(() => {}),
  ]);
  if (!stored) return;
  context.meter.record(outcome, claim.record);
  if (outcome.status === "failed") logFailure(context.log, claim.record, outcome.error);
}

async function runJob(context: WorkerContext, held: HeldEntry): Promise<void> {
  const id = String(held.entry.id);
  // The next entry is chosen before the record has been read. An entry of release 1 does not name its owner.
  held.owner = String((held.entry.data as { owner?: unknown }).owner ?? held.owner);
  let claim: Claim | undefined;
  let noticed = false;
  const stopUnlessHeld = async () => {
    noticed = true;
    const state = await claim?.state().catch(() => "held");
    if (state && state !== "held") held.stop();
  };
  // Listening starts before the claim, so that no cancel can fall between the two.
  const unlisten = context.notices.listen(id, stopUnlessHeld);
  try {
    const taken = await Claim.take(context.redis, id, held.token);
    if (typeof taken === "string") return await (taken === "gone" ? held.complete() : held.handBack());
    claim = taken.claim;
    held.owner = claim.record.owner;
    held.bytes += ITEM_BYTES + taken.body.length;
    if (noticed) void stopUnlessHeld();
    const parse = () => parseStored(taken.claim.record.url, taken.body, context.limits);
    await context.quarantine.run(held, "job", (verdict) =>
      runClaimed(context, held, taken.claim, verdict ?? parse()),
    );
  } finally {
    unlisten();
  }
}

export function jobHandler(context: WorkerContext): Handler {
  return {
    queue: internalQueue("jobs", context.runner.model.name),
    isOwnId: (id) => isId("job", id),
    roomBeside: (held) => cutoffsBeside(held, context.lookAhead),
    process: (held) => runJob(context, held),
  };
}
