// What an operation needs to run as a chat: its body becomes a chat's, and the chat's chunks and errors become its own.
import type { Progress } from "../addon/wire.js";
import { PlateauError } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { ChatChunk, Usage } from "../protocol/reply.js";
import type { ChatBody } from "../protocol/request-schema.js";
import type { Effort } from "../system/side-thread.js";
import { chat } from "./chat.js";
import type { Prepared, WorkContext } from "./operation.js";

interface ReplyBuilder<Result> {
  /** Before the first chunk. */
  begin?(promptTokens: number): void;
  /** Before the chunks that it gives. */
  addProgress?(progress: Progress): void;
  add(chunk: ChatChunk): void;
  finish(usage: Usage): Result;
}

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
      const listening: WorkContext = { ...context, onChunk: (chunk) => builder.add(chunk as ChatChunk) };
      // The chat's chunks are always wanted, but the engine need report tokens as they come only if someone listens.
      const { jobs, heap, writer } = await chat
        .prepare({ ...asChat, stream: true }, listening)
        .catch(throwInOwnWords);
      builder.begin?.(jobs[0]?.prompt.length ?? 0);
      return {
        jobs: jobs.map((job) => ({ ...job, stream: asChat.stream === true })),
        heap,
        writer: {
          addProgress(job, progress) {
            builder.addProgress?.(progress);
            writer.addProgress?.(job, progress);
          },
          finish: (cachedTokens) => builder.finish(writer.finish(cachedTokens).usage),
        },
      };
    },
  };
}
