// The first pass over an uploaded file. It gives every row its model, and writes the rows in the order to run them.
import { dirname } from "node:path";
import { firstPass } from "../batch/first-pass.js";
import { readRequestLines } from "../batch/input/request-lines.js";
import { TextFile } from "../batch/input/text-file.js";
import { replaceFile } from "../batch/line-file.js";
import { badRequest, PlateauError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { InferenceRequest } from "../protocol/request.js";
import type { Models } from "../queue/models.js";

const MOST_NAMES_KEPT = 64;

export interface Validation {
  inputPath: string;
  rowsPath: string;
  endpoint: string;
  models: Models;
  limits: Limits;
  maxRows: number;
  signal: AbortSignal;
}

/** A name that is not served would otherwise cost a trip to Redis for each row. */
function modelNamer(models: Models): (name: string | undefined) => Promise<string> {
  const answers = new Map<string | undefined, Promise<string>>();
  return (name) => {
    const answer = answers.get(name) ?? models.resolve(name).then((model) => name ?? model.name);
    if (answers.size < MOST_NAMES_KEPT) answers.set(name, answer);
    return answer;
  };
}

export function isFileFault(error: unknown): error is PlateauError {
  return error instanceof PlateauError && error.status < 500;
}

/** Throws a file fault when the file as a whole cannot be used. */
export async function validate(job: Validation): Promise<{ rows: number; model?: string; notice?: string }> {
  const { endpoint, limits, maxRows, signal } = job;
  const nameOf = modelNamer(job.models);
  const found: { rows: number; model?: string } = { rows: 0 };
  const check = async ({ url, body }: InferenceRequest) => {
    if (url !== endpoint) {
      throw badRequest("url_mismatch", `url is ${url}, but the batch's endpoint is ${endpoint}.`, "url");
    }
    body.model = await nameOf(body.model ?? undefined);
    found.model ??= body.model;
  };
  await using input = await TextFile.open(job.inputPath);
  const entries = readRequestLines(input, limits.maxRequestBytes);
  const options = { limits, maxRows, signal, check, scratchFolder: dirname(job.rowsPath) };
  await replaceFile(job.rowsPath, firstPass(entries, { ...options, onRow: () => found.rows++ }));
  return { ...found, notice: input.notice };
}
