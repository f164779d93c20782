// The operations that are served. Each is a direct route, a job's url and a batch's endpoint.
import { badRequest } from "../protocol/errors.js";
import type { AnyChunk, AnyReply } from "../protocol/reply.js";
import type { RequestBody } from "../protocol/request.js";
import { quote } from "../protocol/request-check.js";
import type { Task } from "../protocol/task.js";
import { chat } from "./chat.js";
import { completion } from "./completion.js";
import { embeddings } from "./embeddings.js";
import { countTokens, messages } from "./messages.js";
import type { Answer, Operation, TokenCounts } from "./operation.js";
import { questions } from "./questions.js";
import { rerank } from "./rerank.js";
import { responses } from "./responses.js";
import { promptCompletionCounts } from "./token-counts.js";
import { acceptingVariables } from "./variables.js";

export const OPERATIONS = [
  acceptingVariables(chat),
  // A completion fills its own prompt, since only there can the template write control tokens.
  acceptingVariables(completion, (body) => body),
  responses,
  messages,
  countTokens,
  acceptingVariables(embeddings),
  rerank,
  acceptingVariables(questions),
];

type Registered = (typeof OPERATIONS)[number];
export type OperationUrl = Registered["url"];
type OperationAt<Url extends OperationUrl> = Extract<Registered, { url: Url }>;
export type BodyOf<Url extends OperationUrl> = Parameters<OperationAt<Url>["check"]>[0];
export type ReplyOf<Url extends OperationUrl> = Parameters<OperationAt<Url>["reader"]["answersOf"]>[0];
export type ChunkOf<Url extends OperationUrl> = Parameters<
  NonNullable<OperationAt<Url>["framing"]>["placeOf"]
>[0];
export type OperationBody = BodyOf<OperationUrl>;
export type Reply = ReplyOf<OperationUrl>;
export type AnyOperation = Operation<string, RequestBody, Reply, AnyChunk>;

/** The operation's own URL comes first. */
export function urlsOf({ url, otherUrls = [] }: { url: string; otherUrls?: string[] }): string[] {
  return [url, url.replace(/^\/v1/, ""), ...otherUrls];
}

export function findOperation(url: unknown): AnyOperation | undefined {
  // A stored request has its operation's own URL, and is looked up many times.
  const own = OPERATIONS.find((operation) => operation.url === url);
  return own ?? OPERATIONS.find((operation) => urlsOf(operation).some((other) => other === url));
}

export function taskOf(url: unknown): Task {
  return findOperation(url)?.task ?? "generate";
}

/** Throws a 400 for a URL that has no operation. */
export function operationOf(url: unknown): AnyOperation {
  const operation = findOperation(url);
  if (operation) return operation;
  const urls = OPERATIONS.map((each) => each.url).join(", ");
  throw badRequest("invalid_url", `url must be one of ${urls}, but is ${quote(url)}.`, "url");
}

/** Operations that share a reader are alike in all that concerns a reply, and the first stands for them. */
export function operationOfReply(
  reply: AnyReply,
): Operation<string, RequestBody, AnyReply, AnyChunk> | undefined {
  return OPERATIONS.find(({ reader }) => reader.keyField in reply);
}

export const answersIn = (reply: AnyReply): Answer[] =>
  operationOfReply(reply)?.reader.answersOf(reply) ?? [];

export function tokenCountsOf(reply: AnyReply): TokenCounts {
  const { usage } = reply;
  return (usage && operationOfReply(reply)?.reader.countsOf?.(usage)) ?? promptCompletionCounts(usage ?? {});
}
