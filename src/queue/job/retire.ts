// Ends a model or an application's queue that no worker will serve again. Until then it stays registered, and its jobs
// count as waiting for one.
import { setTimeout as sleep } from "node:timers/promises";
import { PlateauError } from "../../protocol/errors.js";
import { quote } from "../../protocol/request-check.js";
import { forgetQueues, qualifiedName } from "../application-queues.js";
import type { Broker } from "../broker.js";
import type { QueueAddress } from "../keys.js";
import { key, QUEUE_KINDS } from "../keys.js";
import type { WorkerEntry } from "../workers.js";
import { failureArguments } from "./library.js";
import { failJobsOfModel, JOBS_PER_SWEEP_STEP } from "./scripts.js";

/** An API process goes by its last reading of the models for up to a second. */
const FORGOTTEN_MS = 1500;

function refuseIfServed(name: string, serving: WorkerEntry[]): void {
  if (serving.length === 0) return;
  const where = serving.map(({ pid, host }) => `process ${pid} on ${host}`).join(", ");
  throw new Error(`${quote(name)} is still served by ${where}. Stop its workers first.`);
}

/** `name` is PREFIX:NAME. The queue's jobs are the application's, and stay. */
export async function retireQueue({ redis, workers }: Broker, name: string): Promise<void> {
  const isIt = (queue: QueueAddress) => qualifiedName(queue) === name;
  refuseIfServed(
    name,
    (await workers.list()).filter((worker) => worker.applicationQueues.some(isIt)),
  );
  if ((await forgetQueues(redis, isIt)) === 0)
    throw new Error(
      `No queue is registered as ${quote(name)}. Write it as PREFIX:NAME, as the status page does.`,
    );
}

/** Gives the number of jobs that it failed. After an interruption, calling it again finishes the work. */
export async function retireModel({ redis, queues, workers }: Broker, model: string): Promise<number> {
  refuseIfServed(
    model,
    (await workers.list()).filter((worker) => worker.model === model),
  );
  const wasRegistered = (await redis.hdel(key("models"), model)) > 0;
  await forgetQueues(redis, (queue) => queue.model === model);
  await sleep(FORGOTTEN_MS);

  const error = new PlateauError(
    404,
    "model_retired",
    `The model ${quote(model)} has been retired.`,
    "model",
  );
  let total = 0;
  for (let offset = 0, seen = JOBS_PER_SWEEP_STEP; seen === JOBS_PER_SWEEP_STEP; ) {
    const [failed, looked] = await failJobsOfModel(redis, { model, offset, ...failureArguments(error) });
    total += failed;
    seen = looked;
    // Other jobs end meanwhile and move the rest forward, so pages overlap.
    offset += Math.floor((looked - failed) / 2);
  }
  for (const kind of QUEUE_KINDS) await queues.obliterate(kind, model);
  if (!wasRegistered && total === 0) throw new Error(`No model is registered as ${quote(model)}.`);
  return total;
}
