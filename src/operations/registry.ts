// The operations that are served. Each is a direct route, a job's url and a batch's endpoint.
import { badRequest } from "../protocol/errors.js";
import type { RequestBody } from "../protocol/request.js";
import { quote } from "../protocol/request-check.js";
import type { Task } from "../protocol/task.js";
import { chat } from "./chat.js";
import { completion } from "./completion.js";
import { embeddings } from "./embeddings.js";
import type { Operation } from "./operation.js";
import { questions } from "./questions.js";
import { rerank } from "./rerank.js";
import { responses } from "./responses.js";
import { acceptingVariables } from "./variables.js";

export const OPERATIONS = [
  acceptingVariables(chat),
  // A completion fills its own prompt, since only there can the template write control tokens.
  acceptingVariables(completion, (body) => body),
  responses,
  acceptingVariables(embeddings),
  rerank,
  acceptingVariables(questions),
];

type Registered = (typeof OPERATIONS)[number];
export type OperationUrl = Registered["url"];
export type OperationBody = Parameters<Registered["check"]>[0];
export type ReplyOf<Url extends OperationUrl> = ReturnType<
  Awaited<ReturnType<Extract<Registered, { url: Url }>["prepare"]>>["writer"]["finish"]
>;
export type Reply = ReplyOf<OperationUrl>;

/** Its own comes first. */
export function urlsOf({ url, otherUrls = [] }: { url: string; otherUrls?: string[] }): string[] {
  return [url, url.replace(/^\/v1/, ""), ...otherUrls];
}

export function findOperation(url: unknown): Operation<string, RequestBody, Reply> | undefined {
  return OPERATIONS.find((operation) => urlsOf(operation).some((own) => own === url));
}

export function taskOf(url: unknown): Task {
  return findOperation(url)?.task ?? "generate";
}

/** Whether requests to this URL draw their answers. Questions go to a model that generates, but only read its scores. */
export function samples(url: unknown): boolean {
  return taskOf(url) === "generate" && findOperation(url)?.url !== questions.url;
}

/** Throws a 400 for a URL that has none. */
export function operationOf(url: unknown): Operation<string, RequestBody, Reply> {
  const operation = findOperation(url);
  if (operation) return operation;
  const urls = OPERATIONS.map((each) => each.url).join(", ");
  throw badRequest("invalid_url", `url must be one of ${urls}, but is ${quote(url)}.`, "url");
}
