// Direct calls: one route for each operation, at each of its URLs.
import type { FastifyReply, FastifyRequest } from "fastify";
import { OPERATIONS, urlsOf } from "../operations/registry.js";
import { QUESTIONS_URL } from "../protocol/questions.js";
import { RESPONSES_URL } from "../protocol/responses.js";
import { BODY_CHECKS } from "./body-checks.js";
import { type Callers, shuttingDown } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import {
  answerCall,
  answerWhole,
  asLost,
  type Call,
  checkCompleted,
  interrupted,
  submitCall,
} from "./direct-call.js";
import { asPlateauError, ERROR_RESPONSES } from "./errors.js";
import { EventStream } from "./event-stream.js";
import { follow } from "./follow.js";

/** The headers wait for the first chunk, so that a request which the engine refuses still gets its 4xx. */
async function answerInChunks(context: ApiContext, { id, request, reply, signal }: Call): Promise<void> {
  let stream: EventStream | undefined;
  try {
    for await (const { chunks, restarted, last } of follow(context, id, 0, signal)) {
      if (restarted) throw interrupted();
      if (chunks.length > 0) stream ??= new EventStream(reply, signal);
      await stream?.send(chunks.map((data) => ({ data })));
      if (!last) continue;
      checkCompleted(await context.jobs.get(request.owner, id));
      return (stream ?? new EventStream(reply, signal)).end({ data: "[DONE]" });
    }
    throw shuttingDown();
  } catch (error) {
    if (!stream) throw error;
    stream.end({ data: JSON.stringify({ error: asPlateauError(asLost(error), request) }) });
  }
}

/** Nothing of the body outlives this, so a call that waits holds no prompt here. */
async function submit(context: ApiContext, url: string, request: FastifyRequest, reply: FastifyReply) {
  using _share = context.bodies.shareOf(request);
  const accepted = await context.bodies.check(request, reply, BODY_CHECKS.call, url);
  const { id } = await submitCall(context, request, accepted);
  return { id, answer: accepted.stream ? answerInChunks : answerWhole };
}

export function addOperationRoutes(app: Api, context: ApiContext, callers: Callers): void {
  // A response may outlive its call, so it has routes of its own.
  for (const operation of OPERATIONS.filter(({ url }) => url !== RESPONSES_URL)) {
    const { url, summary, bodySchema, replySchema } = operation;
    const streaming =
      "stream" in bodySchema.properties ? "With `stream`, the answer comes as server-sent events. " : "";
    const schema = {
      summary,
      description: `${streaming}Hanging up cancels the call.`,
      tags: ["openai"],
      body: bodySchema,
      response: { 200: replySchema, ...ERROR_RESPONSES },
    };
    for (const path of urlsOf(operation)) {
      app.post(path, { schema: { ...schema, hide: path !== url } }, async (request, reply) => {
        const signal = callers.add(reply);
        const { id, answer } = await submit(context, url, request, reply);
        // TypeSafe's SDK looks for the id under a name of its own.
        if (url === QUESTIONS_URL) reply.header("x-typesafe-request-id", id);
        await answerCall(context, { id, request, reply: reply.header("x-request-id", id), signal }, answer);
        return reply;
      });
    }
  }
}
