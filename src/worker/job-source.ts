// The source of the jobs and direct calls that came through the API or the Producer.
// An entry only points to the job's record in Redis.
import { parseRequest } from "../operations/accept.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { parseJson } from "../protocol/json.js";
import { type Limits, mostBodyBytes } from "../protocol/limits.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { Handler } from "../queue/consumer/consumer.js";
import type { HeldEntry } from "../queue/consumer/held-entry.js";
import { isId } from "../queue/ids.js";
import { Claim } from "../queue/job/claim.js";
import { internalQueue } from "../queue/keys.js";
import { ClaimWriter } from "./claim-writer.js";
import type { WorkerContext } from "./context.js";
import { cutoffsBeside, ITEM_BYTES, type LookAhead, roomFor } from "./look-ahead.js";
import { requeue, type WorkerModel } from "./task.js";

function parseStored(url: string, body: string, limits: Limits): InferenceRequest {
  try {
    return parseRequest(url, parseJson(body), limits);
  } catch (error) {
    throw error instanceof PlateauError ? error : badRequest("invalid_json", "The stored body is not JSON.");
  }
}

async function runClaimed(
  { handler, limits }: WorkerContext,
  model: WorkerModel,
  held: HeldEntry,
  { claim, body }: { claim: Claim; body: string },
): Promise<void> {
  const { record } = claim;
  const writer = new ClaimWriter(claim);
  const end = await handler.handle({
    held,
    name: "job",
    model,
    job: record,
    read: () => parseStored(record.url, body, limits),
    options: {
      priority: record.priority,
      jobId: record.id,
      onAdmitted() {
        writer.start();
        held.start();
      },
      onChunk: (chunk) => writer.chunk(chunk),
      onRestart: () => writer.restart(),
    },
    sink: {
      wasStoppedBySender: async () => (await claim.state()) === "stop-requested",
      async store(outcome, _ran, request) {
        const terminalChunks = await writer.flush();
        // A direct call that streams has had its answer already.
        const keepResult = !(claim.direct && request?.body.stream);
        // Either write may fail alone. The sweeper adds an entry that is missing, and a worker drops one that is left over.
        const [stored] = await Promise.all([
          claim.finish(outcome, { keepResult, terminalChunks }),
          held.complete().catch(() => {}),
        ]);
        return stored;
      },
    },
  });
  if (end === "finished") return;
  await writer.flush();
  await claim.release(held.waiting ? "unstarted" : "started");
  await requeue(held, end);
}

async function claimAndRun(context: WorkerContext, model: WorkerModel, held: HeldEntry): Promise<void> {
  const id = String(held.entry.id);
  let claim: Claim | undefined;
  let noticed = false;
  const stopUnlessHeld = async () => {
    noticed = true;
    const state = await claim?.state().catch(() => "held");
    if (state && state !== "held") held.stop();
  };
  // Listening starts before the claim, so that no cancel can fall between the two.
  using _listening = context.notices.listen(id, stopUnlessHeld);
  const taken = await Claim.take(context.redis, id, held.token, model.id);
  if (typeof taken === "string") return await (taken === "gone" ? held.complete() : held.handBack());
  claim = taken.claim;
  held.bytes += ITEM_BYTES + taken.body.length;
  if (noticed) void stopUnlessHeld();
  await runClaimed(context, model, held, taken);
}

export function jobSource(context: WorkerContext, model: WorkerModel, lookAhead: LookAhead): Handler {
  // Only a model that sees gets requests with pictures inside.
  const largestBytes = model.runner.model.sees
    ? mostBodyBytes(context.limits)
    : context.limits.maxRequestBytes;
  return {
    queue: internalQueue("jobs", model.runner.model.name),
    isOwnId: (id) => isId("job", id),
    takerBeside: (held) => ({
      keeper: () => ({ id: model.id, isFree: held.size < model.runner.model.slots }),
      roomFor: (owner) => roomFor(owner, [...held], lookAhead, largestBytes),
    }),
    roomBeside: (held) => cutoffsBeside(held, lookAhead),
    process: (held) => claimAndRun(context, model, held),
  };
}
