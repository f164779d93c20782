// The first pass over an uploaded file. It gives every row its model, and writes the plan.
import { once } from "node:events";
import { rm, stat } from "node:fs/promises";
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

export interface Validation extends FileJob {
  models: Models;
  signal: AbortSignal;
}

/** The model that a row with this `model` field runs on. */
type NameOf = (name: string | undefined) => Promise<string>;

type Found = { rows: number; model?: string };

/** A name that is not served would otherwise cost a trip to Redis for each row. */
function remembering(nameOf: NameOf): NameOf {
  const answers = new Map<string | undefined, Promise<string>>();
  return (name) => {
    const answer = answers.get(name) ?? nameOf(name);
    if (answers.size < MOST_NAMES_KEPT) answers.set(name, answer);
    return answer;
  };
}

export function isFileFault(error: unknown): error is PlateauError {
  return error instanceof PlateauError && error.status < 500;
}

async function checkFile(job: FileJob, resolve: NameOf, effort: Effort, signal: AbortSignal): Promise<Found> {
  const { endpoint, keepOrder, limits, maxRows } = job;
  const nameOf = remembering(resolve);
  const found: Found = { rows: 0 };
  const check = async ({ url, body }: InferenceRequest) => {
    if (url !== operationOf(endpoint).url) {
      throw badRequest("url_mismatch", `url is ${url}, but the batch's endpoint is ${endpoint}.`, "url");
    }
    body.model = await nameOf(body.model ?? undefined);
    found.model ??= body.model;
  };
  await using input = await TextFile.open(job.inputPath);
  const entries = readRequestLines(input, limits.maxRequestBytes);
  const options = { keepOrder, limits, maxRows, signal, check, effort, scratchFolder: dirname(job.planPath) };
  await replaceFile(job.planPath, firstPass(entries, { ...options, onRow: () => found.rows++ }));
  return found;
}

/** A side thread has no Redis, so it asks for each model's name through `names`. It is stopped by being ended. */
export function checkFileOnThread({ names, ...job }: FileJob & { names: MessagePort }): Promise<Found> {
  const nameOf: NameOf = async (name) => {
    names.postMessage(name);
    const [answer] = await once(names, "message");
    return outputOf(answer) as string;
  };
  return checkFile(job, nameOf, "full", new AbortController().signal);
}

/** A pass can take minutes, so it does not share the thread that checks requests. */
const checkFileAside = defineTask(import.meta.url, checkFileOnThread, new SideThread());

/** Throws a file fault when the file as a whole cannot be used. */
export async function validate({ models, signal, ...job }: Validation): Promise<Found> {
  const nameOf: NameOf = (name) => models.route(name, taskOf(job.endpoint)).then((route) => route.name);
  try {
    const bytes = await stat(job.inputPath).then(
      ({ size }) => size,
      () => 0,
    );
    if (bytes <= LIGHT_BYTES) return await checkFile(job, nameOf, "light", signal);
  } catch (error) {
    if (!(error instanceof TooHeavy)) throw error;
  }
  const { port1: questions, port2: names } = new MessageChannel();
  questions.on("message", async (name) => questions.postMessage(await answerOf(() => nameOf(name))));
  try {
    return await checkFileAside({ ...job, names }, { heavy: true, signal, transfer: [names] });
  } finally {
    questions.close();
    await rm(draftOf(job.planPath), { force: true });
  }
}
