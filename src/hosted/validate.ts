// The first pass over an uploaded file. It gives every row its model, and writes the plan.
import { once } from "node:events";
import { statSync } from "node:fs";
import { rm } from "node:fs/promises";
import { dirname } from "node:path";
import { MessageChannel, type MessagePort } from "node:worker_threads";
import { firstPass } from "../batch/first-pass.js";
import { readRequestLines } from "../batch/input/request-lines.js";
import { TextFile } from "../batch/input/text-file.js";
import { draftOf, replaceFile } from "../batch/line-file.js";
import { operationOf, taskOf } from "../operations/registry.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { Models } from "../queue/models.js";
import {
  type Answer,
  answerOf,
  defineTask,
  type Effort,
  LIGHT_BYTES,
  outputOf,
  SideThread,
  TooHeavy,
} from "../system/side-thread.js";

const MOST_NAMES_KEPT = 64;

interface FileJob {
  inputPath: string;
  planPath: string;
  endpoint: string;
  keepOrder?: boolean;
  limits: Limits;
  maxRows: number;
}

type Found = { rows: number; model?: string };

export function isFileFault(error: unknown): error is PlateauError {
  return error instanceof PlateauError && error.status < 500;
}

/** A side thread has no Redis, so each model's name is asked for through `names`, and remembered. */
export async function planFile(
  { names, ...job }: FileJob & { names: MessagePort },
  effort: Effort,
  signal?: AbortSignal,
): Promise<Found> {
  const answers = new Map<unknown, Answer>();
  const found: Found = { rows: 0 };
  async function check({ url, body }: InferenceRequest): Promise<void> {
    if (url !== operationOf(job.endpoint).url) {
      throw badRequest("url_mismatch", `url is ${url}, but the batch's endpoint is ${job.endpoint}.`, "url");
    }
    if (!answers.has(body.model)) names.postMessage(body.model);
    const answer: Answer = answers.get(body.model) ?? (await once(names, "message"))[0];
    if (answers.size < MOST_NAMES_KEPT) answers.set(body.model, answer);
    body.model = outputOf(answer) as string;
    found.model ??= body.model;
  }
  await using input = await TextFile.open(job.inputPath);
  const entries = readRequestLines(input, job.limits.maxRequestBytes);
  const options = { ...job, check, effort, signal, scratchFolder: dirname(job.planPath) };
  await replaceFile(job.planPath, firstPass(entries, { ...options, onRow: () => found.rows++ }));
  return found;
}

/** A pass can take minutes, so it does not share the thread that checks requests. */
const planFileAside = defineTask(import.meta.url, planFile, new SideThread());

const unlessTooHeavy = (error: unknown) => (error instanceof TooHeavy ? undefined : Promise.reject(error));

/** Throws a file fault when the file as a whole cannot be used. */
export async function validate(job: FileJob, models: Models, signal: AbortSignal): Promise<Found> {
  const isShort = (statSync(job.inputPath, { throwIfNoEntry: false })?.size ?? 0) <= LIGHT_BYTES;
  const nameOf = async (name?: string | null) =>
    (await models.route(name ?? undefined, taskOf(job.endpoint))).name;
  const { port1: questions, port2: names } = new MessageChannel();
  questions.on("message", async (name) => questions.postMessage(await answerOf(() => nameOf(name))));
  try {
    const found = isShort && (await planFile({ ...job, names }, "light", signal).catch(unlessTooHeavy));
    return found || (await planFileAside({ ...job, names }, { heavy: true, signal, transfer: [names] }));
  } finally {
    questions.close();
    await rm(draftOf(job.planPath), { force: true });
  }
}
