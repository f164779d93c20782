// Read, stream again, list the input, cancel and delete, for an operation whose replies are stored. Each is a job, under another id.
import type { FastifyReply, FastifyRequest } from "fastify";
import { Type } from "typebox";
import type { AnyOperation } from "../operations/registry.js";
import { badRequest } from "../protocol/errors.js";
import { RANGE_BYTES } from "../protocol/process-plan.js";
import { IdParams, JsonObject } from "../protocol/schema.js";
import { eraseJob, listInputItems } from "../queue/job/conversations.js";
import type { JobRecord } from "../queue/job/record.js";
import type { Callers } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { answerWithin } from "./held-answer.js";
import { replyJson } from "./job-json.js";
import { sendJson } from "./outlet.js";
import { Page, PageQuery } from "./paging.js";
import { streamReply } from "./reply-stream.js";

const ItemQuery = Type.Object({
  ...PageQuery.properties,
  order: Type.Enum(["asc", "desc"], { default: "desc" }),
});

export function showStored(
  context: ApiContext,
  { storage }: AnyOperation,
  reply: FastifyReply,
  record: JobRecord,
) {
  if (record.status === "completed") return sendJson(reply, replyJson(context, record));
  return reply.send(storage?.unanswered(record));
}

export function addStoredRoutes(
  app: Api,
  context: ApiContext,
  operation: AnyOperation,
  watchers: Callers,
): void {
  if (!operation.storage) return;
  const { jobs } = context;
  const { noun, querySchema, jobIdOf, notFound } = operation.storage;
  const path = `${operation.url}/:id`;
  const optionsOf = (summary: string, result = operation.replySchema) => ({
    config: { operation },
    schema: { summary, tags: ["openai"], params: IdParams, response: { 200: result } },
  });

  async function find({ owner }: FastifyRequest, id: string): Promise<JobRecord> {
    const record = await jobs.find(owner, jobIdOf(id));
    if (record?.url !== operation.url || !record.response) throw notFound(id, "id");
    return record;
  }

  const read = optionsOf(`Read a ${noun}, or stream it again`);
  const schema = { ...read.schema, querystring: querySchema };
  app.get(path, { ...read, schema, exposeHeadRoute: false }, async (request, reply) => {
    const record = await find(request, request.params.id);
    const { stream, starting_after: last = -1 } = request.query as {
      stream?: string;
      starting_after?: number;
    };
    if (stream !== "true") return showStored(context, operation, reply, record);
    if (
      record.status === "completed" &&
      (await jobs.readChunks(record.owner, record.id, 0)).chunks.length === 0
    )
      throw badRequest(
        "invalid_value",
        `stream needs a ${noun} that was created with stream or background.`,
        "stream",
      );
    const call = { id: record.id, operation, request, reply, signal: watchers.add(reply) };
    await streamReply(context, call, last + 1, record);
    return reply;
  });

  const list = optionsOf(`List a ${noun}'s input, with that of its earlier turns`, Page(JsonObject));
  const listSchema = { ...list.schema, querystring: ItemQuery };
  app.get(`${path}/input_items`, { ...list, schema: listSchema }, async (request, reply) => {
    const { id } = request.params;
    const record = await find(request, id);
    const build = () => listInputItems(context, record, { ...request.query, id });
    // A long page is measured, dropped and built again, so that it takes no room while the store is slow to answer.
    const pageOrSize = await build().then((json) =>
      json.length > RANGE_BYTES ? Buffer.byteLength(json) : json,
    );
    reply.type("application/json");
    return typeof pageOrSize === "string" ? pageOrSize : answerWithin(context, pageOrSize, reply, build);
  });

  app.post(`${path}/cancel`, optionsOf(`Cancel a ${noun}, queued or running`), async (request, reply) => {
    const { id } = await find(request, request.params.id);
    return showStored(context, operation, reply, await jobs.cancel(request.owner, id));
  });

  const Deleted = Type.Object({ id: Type.String(), object: Type.Literal(noun), deleted: Type.Literal(true) });
  app.delete(path, optionsOf(`Cancel a ${noun} if need be, and erase it`, Deleted), async (request) => {
    await eraseJob(context, request.owner, (await find(request, request.params.id)).id);
    return { id: request.params.id, object: noun, deleted: true };
  });
}
