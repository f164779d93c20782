// What an operation needs to run as a chat: its body becomes a chat's, and the chat's chunks and errors become its own.
import type { Progress } from "../addon/wire.js";
import { PlateauError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { ChatChunk, ChatFinish, ChatLogprobs, Usage } from "../protocol/reply.js";
import { isRecord } from "../protocol/request-check.js";
import type { ChatBody } from "../protocol/request-schema.js";
import type { Effort } from "../system/side-thread.js";
import { chat } from "./chat.js";
import type { Prepared, WorkContext } from "./operation.js";

/** Builds a reply and its stream events from the pieces of a chat's one choice. No piece of text is empty. */
export interface ReplyBuilder<Result> {
  begin(promptTokens: number): void;
  /** This and `addLogprobs` come before the pieces that their tokens spell. */
  addProgress?(progress: Progress): void;
  addLogprobs?(entries: ChatLogprobs["content"]): void;
  think(text: string): void;
  say(text: string): void;
  beginCall(id: string, name: string): void;
  addArguments(json: string): void;
  finish(usage: Usage, reason: ChatFinish): Result;
}

function addChunk(builder: ReplyBuilder<unknown>, { choices }: ChatChunk, promptTokens: number): void {
  for (const { delta, logprobs } of choices) {
    if (delta.role) builder.begin(promptTokens);
    if (logprobs) builder.addLogprobs?.(logprobs.content);
    if (delta.reasoning_content) builder.think(delta.reasoning_content);
    if (delta.content) builder.say(delta.content);
    for (const { id, function: call } of delta.tool_calls ?? []) {
      if (id) builder.beginCall(id, call.name ?? "");
      if (call.arguments) builder.addArguments(call.arguments);
    }
  }
}

/** A chat's `response_format` as the other APIs have it: under `format`, with the schema beside the type. */
export const flatFormatOf = (format: unknown) =>
  isRecord(format) ? { format: { type: format.type, ...(format.json_schema as object) } } : undefined;

/** `names` has a chat's name for a field, as its errors spell it, and the operation's own. */
export function throughChat<Body>(chatOf: (body: Body) => ChatBody, names: [chat: RegExp, own: string][]) {
  function throwInOwnWords(error: unknown): never {
    if (!(error instanceof PlateauError)) throw error;
    const { status, code, message, param } = error;
    const renamed = (text: string) => names.reduce((all, [theirs, own]) => all.replace(theirs, own), text);
    throw new PlateauError(status, code, renamed(message), param && renamed(param));
  }

  function rewording(action: () => void): void {
    try {
      action();
    } catch (error) {
      throwInOwnWords(error);
    }
  }

  return {
    throwInOwnWords,
    check: (body: Body, limits: Limits) => rewording(() => chat.check(chatOf(body), limits)),
    checkGrammar: (body: Body, limits: Limits, effort: Effort) =>
      rewording(() => chat.checkGrammar?.(chatOf(body), limits, effort)),
    sortKey: (body: Body) => chat.sortKey(chatOf(body)),

    async prepare<Result>(
      asChat: ChatBody,
      context: WorkContext,
      builder: ReplyBuilder<Result>,
    ): Promise<Prepared<Result>> {
      const onChunk = (chunk: ChatChunk) => addChunk(builder, chunk, jobs[0]?.prompt.length ?? 0);
      // The chat's chunks are always wanted, but the engine need report tokens as they come only if someone listens.
      const { jobs, heap, writer } = await chat
        .prepare({ ...asChat, stream: true }, { ...context, onChunk })
        .catch(throwInOwnWords);
      return {
        jobs: jobs.map((job) => ({ ...job, stream: asChat.stream === true })),
        heap,
        writer: {
          addProgress(job, progress) {
            builder.addProgress?.(progress);
            writer.addProgress?.(job, progress);
          },
          finish(cachedTokens) {
            const { usage, choices } = writer.finish(cachedTokens);
            return builder.finish(usage, choices[0]?.finish_reason ?? "length");
          },
        },
      };
    },
  };
}
