// /v1/responses: create, read, stream again, cancel and delete. A stored response is a job, under another id.
import type { FastifyReply, FastifyRequest } from "fastify";
import { Type } from "typebox";
import { urlsOf } from "../operations/registry.js";
import { jobIdOf, responseNotFound } from "../operations/responses/conversation.js";
import { responses } from "../operations/responses.js";
import { badRequest } from "../protocol/errors.js";
import { DEFAULT_PRIORITY, DEFAULT_TIMEOUT_SECONDS } from "../protocol/job.js";
import { RESPONSES_URL, ResponseReply } from "../protocol/responses.js";
import { IdParams } from "../protocol/schema.js";
import type { JobRecord } from "../queue/job-record.js";
import { BODY_CHECKS } from "./body-checks.js";
import type { Callers } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { answerCall, answerWhole, type Call, submitCall } from "./direct-call.js";
import { ERROR_RESPONSES } from "./errors.js";
import { IdempotencyHeaders, senderOf, submitOnce } from "./idempotency.js";
import { replyJson } from "./job-json.js";
import { sendJson } from "./outlet.js";
import { streamResponse, unansweredResponse } from "./response-stream.js";

const tags = ["openai"];
const params = IdParams;
const response = { 200: ResponseReply, ...ERROR_RESPONSES };
const Deleted = Type.Object({
  id: Type.String(),
  object: Type.Literal("response"),
  deleted: Type.Literal(true),
});
const ReadQuery = Type.Object(
  {
    stream: Type.Optional(
      Type.Enum(["true", "false"], {
        description: "Sends its events again. It must have been created with stream or background.",
      }),
    ),
    starting_after: Type.Optional(
      Type.Integer({
        minimum: 0,
        maximum: 2 ** 40,
        description: "The last sequence number that was received.",
      }),
    ),
    include: Type.Optional(Type.Unknown()),
    "include[]": Type.Optional(Type.Unknown()),
    include_obfuscation: Type.Optional(Type.Unknown()),
  },
  { additionalProperties: false },
);

/** Nothing of the body outlives this. */
async function submit(context: ApiContext, request: FastifyRequest, reply: FastifyReply) {
  using _share = context.bodies.shareOf(request);
  const checked = await context.bodies.check(request, reply, BODY_CHECKS.response, senderOf(request));
  const { stream, response: terms } = checked.request;
  if (!terms?.stored) return { stream, record: await submitCall(context, request, checked.request) };
  const record = await submitOnce(context, reply, {
    ...checked,
    owner: request.owner,
    priority: DEFAULT_PRIORITY,
    timeoutMs: 1000 * DEFAULT_TIMEOUT_SECONDS,
    metadata: terms.metadata,
  });
  return { stream, record };
}

/**
 * A response that ends with no answer is erased, since its caller may never have learnt its id. One with an
 * Idempotency-Key stays, and outlives a hang-up: a retry may already be waiting for it.
 */
async function answerStored(context: ApiContext, call: Call, stream: boolean): Promise<void> {
  const discardUnlessCompleted = async () => {
    if ((await context.jobs.read(call.id))?.status !== "completed") await context.jobs.discard(call.id);
  };
  try {
    await (stream ? streamResponse : answerWhole)(context, call);
  } finally {
    if (senderOf(call.request).idempotencyKey === undefined) discardUnlessCompleted().catch(() => {});
  }
}

export function addResponseRoutes(app: Api, context: ApiContext, callers: Callers, watchers: Callers): void {
  const { jobs } = context;

  async function find({ owner }: FastifyRequest, id: string): Promise<JobRecord> {
    const record = await jobs.read(jobIdOf(id));
    if (record?.owner !== owner || !record.response) throw responseNotFound(id, "id");
    return record;
  }

  const show = (reply: FastifyReply, record: JobRecord) =>
    record.status === "completed"
      ? sendJson(reply, replyJson(context, record))
      : reply.send(unansweredResponse(record));

  const description =
    "With `stream`, the answer comes as typed events. Hanging up cancels it, unless it is `background` or has an Idempotency-Key.";
  const create = {
    summary: responses.summary,
    description,
    tags,
    headers: IdempotencyHeaders,
    body: responses.bodySchema,
    response,
  };
  for (const path of urlsOf(responses)) {
    app.post(path, { schema: { ...create, hide: path !== RESPONSES_URL } }, async (request, reply) => {
      const { record, stream } = await submit(context, request, reply);
      const call = { id: record.id, request, reply: reply.header("x-request-id", record.id) };
      if (record.response === "background") {
        await (stream
          ? streamResponse(context, { ...call, signal: watchers.add(reply) }, 0, record)
          : show(reply, record));
      } else if (record.response)
        await answerStored(context, { ...call, signal: callers.add(reply) }, stream);
      else
        await answerCall(
          context,
          { ...call, signal: callers.add(reply) },
          stream ? streamResponse : answerWhole,
        );
      return reply;
    });
  }

  const read = {
    summary: "Read a response, or stream it again",
    tags,
    params,
    querystring: ReadQuery,
    response,
  };
  app.get("/v1/responses/:id", { schema: read, exposeHeadRoute: false }, async (request, reply) => {
    const record = await find(request, request.params.id);
    const { stream, starting_after: last = -1 } = request.query;
    if (stream !== "true") return show(reply, record);
    if (record.status === "completed" && (await jobs.readChunks(record.id, 0)).chunks.length === 0)
      throw badRequest(
        "invalid_value",
        "stream needs a response that was created with stream or background.",
        "stream",
      );
    await streamResponse(
      context,
      { id: record.id, request, reply, signal: watchers.add(reply) },
      last + 1,
      record,
    );
    return reply;
  });

  const cancel = { summary: "Cancel a response, queued or running", tags, params, response };
  app.post("/v1/responses/:id/cancel", { schema: cancel }, async (request, reply) => {
    const { id } = await find(request, request.params.id);
    return show(reply, await jobs.cancel(request.owner, id));
  });

  const erase = {
    summary: "Cancel a response if need be, and erase it",
    tags,
    params,
    response: { 200: Deleted, ...ERROR_RESPONSES },
  };
  app.delete("/v1/responses/:id", { schema: erase }, async (request) => {
    await jobs.erase(request.owner, (await find(request, request.params.id)).id);
    return { id: request.params.id, object: "response", deleted: true } as const;
  });
}
