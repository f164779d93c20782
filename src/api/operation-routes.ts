// Direct calls: one route for each operation, at each of its URLs.
import type { FastifyReply, FastifyRequest } from "fastify";
import { type AnyOperation, OPERATIONS, urlsOf } from "../operations/registry.js";
import { DEFAULT_PRIORITY, DEFAULT_TIMEOUT_SECONDS } from "../protocol/job.js";
import { BODY_CHECKS } from "./body-checks.js";
import type { Callers } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { answerCall, answerStored, answerWhole, KEEP_ALIVE_MS } from "./direct-call.js";
import { IdempotencyHeaders, senderOf, submitOnce } from "./idempotency.js";
import { streamReply } from "./reply-stream.js";
import { addStoredRoutes, showStored } from "./stored-routes.js";

/** Nothing of the body outlives this, so a call that waits holds no prompt here. */
async function submit(context: ApiContext, url: string, request: FastifyRequest, reply: FastifyReply) {
  using _share = context.bodies.shareOf(request);
  const checked = await context.bodies.check(request, reply, BODY_CHECKS.call, { url, ...senderOf(request) });
  const { stream, storage } = checked.request;
  const terms = storage?.mode
    ? { timeoutMs: 1000 * DEFAULT_TIMEOUT_SECONDS, metadata: storage.metadata }
    : { timeoutMs: KEEP_ALIVE_MS, direct: true };
  const submission = { ...checked, ...terms, owner: request.owner, priority: DEFAULT_PRIORITY };
  return { stream, record: await submitOnce(context, reply, submission) };
}

function schemaOf(operation: AnyOperation) {
  const { summary, bodySchema, replySchema, framing, storage } = operation;
  const streaming = framing ? "With `stream`, the answer comes as server-sent events. " : "";
  const unless = storage ? ", unless it is `background` or has an Idempotency-Key" : "";
  return {
    summary,
    description: `${streaming}Hanging up cancels the call${unless}.`,
    tags: ["openai"],
    ...(storage && { headers: IdempotencyHeaders }),
    body: bodySchema,
    response: { 200: replySchema },
  };
}

/** `callers` lose their work with their connection. `watchers` follow a stored job, and can reconnect. */
export function addOperationRoutes(app: Api, context: ApiContext, callers: Callers, watchers: Callers): void {
  async function serve(operation: AnyOperation, request: FastifyRequest, reply: FastifyReply) {
    // Counted from here, so that a drain also waits for a call whose body is still being checked.
    const signal = callers.add(reply);
    const { record, stream } = await submit(context, operation.url, request, reply);
    const { id } = record;
    reply.header("x-request-id", id).header(operation.headers?.requestId ?? "x-request-id", id);
    const call = { id, operation, request, reply, signal };
    if (record.response !== "background") {
      await (record.response ? answerStored : answerCall)(context, call, stream ? streamReply : answerWhole);
    } else if (stream) {
      callers.remove(signal);
      await streamReply(context, { ...call, signal: watchers.add(reply) }, 0, record);
    } else await showStored(context, operation, reply, record);
    return reply;
  }

  for (const operation of OPERATIONS as AnyOperation[]) {
    for (const path of urlsOf(operation)) {
      const schema = { ...schemaOf(operation), hide: path !== operation.url };
      const config = { operation, takesFiles: operation.filesOf !== undefined };
      app.post(path, { schema, config }, (request, reply) => serve(operation, request, reply));
    }
    addStoredRoutes(app, context, operation, watchers);
  }
}
