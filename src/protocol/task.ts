// What a model is for. Each operation needs one kind.

import { badRequest, type PlateauError } from "./errors.js";
import { quote } from "./request-check.js";

export const TASKS = ["generate", "embed", "rerank"] as const;
export type Task = (typeof TASKS)[number];

/** For messages. */
export const MODEL_KINDS: Record<Task, string> = {
  generate: "a model that generates text",
  embed: "an embedding model",
  rerank: "a reranker",
};

export function wrongTask(model: string, has: Task, needed: Task): PlateauError {
  const message = `The model ${quote(model)} is ${MODEL_KINDS[has]}, and this request needs ${MODEL_KINDS[needed]}.`;
  return badRequest("wrong_model_kind", message, "model");
}
