// /v1/jobs: submit, read, list, cancel, delete, and follow as events.
import { text } from "node:stream/consumers";
import type { FastifyReply, FastifyRequest } from "fastify";
import { Type } from "typebox";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { isFinal, JOB_STATUSES } from "../protocol/job.js";
import { stringifyJson } from "../protocol/json.js";
import { IdParams } from "../protocol/schema.js";
import { isId } from "../queue/ids.js";
import { eraseJob } from "../queue/job/conversations.js";
import { Job } from "../queue/job/object.js";
import type { JobRecord } from "../queue/job/record.js";
import { JobSubmission } from "../queue/job/submission.js";
import { BODY_CHECKS } from "./body-checks.js";
import type { Callers } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { asPlateauError } from "./errors.js";
import { EventStream, type ServerEvent } from "./event-stream.js";
import { follow } from "./follow.js";
import { IdempotencyHeaders, senderOf, submitOnce } from "./idempotency.js";
import { jobJson, pageJson } from "./job-json.js";
import { sendJson } from "./outlet.js";
import { Page, PageQuery } from "./paging.js";

const LONGEST_WAIT_SECONDS = 3600;

/** The id of a job's last event. Asked to go on from there, the route tells EventSource to stop. */
const END = "end";

const tags = ["jobs"];
const params = IdParams;
const ListQuery = Type.Object(
  {
    ...PageQuery.properties,
    status: Type.Optional(Type.Enum(JOB_STATUSES)),
    model: Type.Optional(Type.String({ description: "As a job's `model` has it." })),
  },
  // A filter that was ignored would give a wrong list in silence.
  { additionalProperties: false },
);
const Deleted = Type.Object({ id: Type.String(), object: Type.Literal("job"), deleted: Type.Literal(true) });

/** Nothing of the body stays in memory once this returns. */
async function submit(context: ApiContext, request: FastifyRequest, reply: FastifyReply) {
  const { bodies, webhooks } = context;
  using _share = bodies.shareOf(request);
  const submission = await bodies.check(request, reply, BODY_CHECKS.job, senderOf(request));
  if (submission.webhookUrl) await webhooks.checkUrl(submission.webhookUrl);
  return await submitOnce(context, reply, submission);
}

/** The body of a submission like the one that made the job. The request's own JSON is not parsed here. */
function submissionOf(job: JobRecord, request: Buffer): Uint8Array {
  const { url, priority, metadata, webhookUrl, timeoutMs } = job;
  const settings = {
    url,
    priority,
    metadata,
    webhook_url: webhookUrl,
    timeout_seconds: Number(timeoutMs) / 1000,
  };
  return new Uint8Array(
    Buffer.concat([
      Buffer.from(`${stringifyJson(settings).slice(0, -1)},"body":`),
      request,
      Buffer.from("}"),
    ]),
  );
}

async function retry(context: ApiContext, request: FastifyRequest, reply: FastifyReply, id: string) {
  const { jobs, bodies } = context;
  const { status } = await jobs.get(request.owner, id);
  if (status !== "failed" && status !== "expired")
    throw new PlateauError(
      409,
      "not_retryable",
      `${id} is ${status}. Only a failed or expired job can be retried.`,
    );
  using _share = await bodies.reserveLargest(request, reply);
  const kept = await jobs.withRequest(request.owner, id);
  if (!kept?.request)
    throw new PlateauError(409, "not_retryable", `The request of ${id} was not kept. Submit it again.`);
  request.body = submissionOf(kept.record, kept.request);
  return await submit(context, request, reply);
}

function addSubmitRoutes(app: Api, context: ApiContext): void {
  const shared = { tags, headers: IdempotencyHeaders, response: { 202: Job } };
  const accepted = (reply: FastifyReply, record: JobRecord) =>
    sendJson(reply.code(202).header("location", `/v1/jobs/${record.id}`), jobJson(context, record));

  const first = { summary: "Submit a job", body: JobSubmission, ...shared };
  app.post("/v1/jobs", { schema: first, config: { takesFiles: true } }, async (request, reply) =>
    accepted(reply, await submit(context, request, reply)),
  );

  const again = { summary: "Submit a failed or expired job again, as a new one", params, ...shared };
  app.post("/v1/jobs/:id/retry", { schema: again }, async (request, reply) =>
    accepted(reply, await retry(context, request, reply, request.params.id)),
  );
}

function addEventsRoute(app: Api, context: ApiContext, waiters: Callers): void {
  const schema = {
    summary: "Follow a job as server-sent events",
    description:
      "`status` carries the job, `chunk` a stream chunk of a job with `body.stream`, and `restart` says that " +
      "the chunks so far are void. The stream ends after the final status, and resumes by Last-Event-ID.",
    tags,
    params,
  };
  app.get("/v1/jobs/:id/events", { schema, exposeHeadRoute: false }, async (request, reply) => {
    const { owner, params, headers } = request;
    const from = String(headers["last-event-id"] || 0);
    if (from !== END && !/^\d{1,12}$/.test(from)) {
      const message = "Last-Event-ID must be the id of an event of this job.";
      throw badRequest("invalid_value", message, "Last-Event-ID");
    }
    const { id } = await context.jobs.get(owner, params.id);
    if (from === END) return reply.code(204).send();

    const signal = waiters.add(reply);
    const stream = new EventStream(reply, signal);
    try {
      let shown: Job["status"] | undefined;
      for await (const update of follow(context, owner, id, Number(from), signal)) {
        const events: ServerEvent[] = update.chunks.map((data, index) => {
          return { id: update.position + index + 1, event: "chunk", data };
        });
        if (update.restarted) events.unshift({ id: update.position, event: "restart", data: "{}" });
        if (update.last || (update.status !== shown && !isFinal(update.status))) {
          const job = await context.jobs.get(owner, id);
          const json = jobJson(context, job);
          const status = { event: "status", data: job.longResultBytes > 0 ? json : await text(json) };
          // The job may have ended since these chunks were read, and its end must follow all of them.
          if (update.last) events.push({ id: END, ...status });
          else if (!isFinal(job.status)) events.unshift(status);
          shown = job.status;
        }
        await stream.send(events);
      }
      stream.end();
    } catch (error) {
      stream.end({ event: "error", data: JSON.stringify({ error: asPlateauError(error, request) }) });
    }
  });
}

export function addJobRoutes(app: Api, context: ApiContext, waiters: Callers): void {
  const { jobs, webhooks } = context;
  const response = { 200: Job };
  addSubmitRoutes(app, context);

  const page = { 200: Page(Job) };
  const list = { summary: "List jobs, newest first", tags, querystring: ListQuery, response: page };
  app.get("/v1/jobs", { schema: list }, async ({ owner, query }, reply) => {
    if (query.after && !isId("job", query.after))
      throw badRequest("invalid_value", "after must be a job's id.", "after");
    return sendJson(reply, pageJson(context, jobs.list(owner, query)));
  });

  const description = "Seconds to wait for the job to end. After that the job is returned as it stands.";
  const wait = Type.Number({ minimum: 0, maximum: LONGEST_WAIT_SECONDS, description });
  const querystring = Type.Object({ wait: Type.Optional(wait) });
  const read = { summary: "Read a job, or wait for it", tags, params, querystring, response };
  app.get("/v1/jobs/:id", { schema: read }, async ({ owner, params, query }, reply) => {
    const record = await jobs.wait(owner, params.id, 1000 * (query.wait ?? 0), waiters.add(reply));
    return sendJson(reply, jobJson(context, record));
  });

  const cancel = { summary: "Cancel a job, queued or running", tags, params, response };
  app.post("/v1/jobs/:id/cancel", { schema: cancel }, async ({ owner, params }, reply) => {
    return sendJson(reply, jobJson(context, await jobs.cancel(owner, params.id)));
  });

  const erased = { 200: Deleted };
  const erase = { summary: "Cancel a job if need be, and erase it", tags, params, response: erased };
  app.delete("/v1/jobs/:id", { schema: erase }, async ({ owner, params: { id } }) => {
    await eraseJob(context, owner, id);
    await webhooks.forget(id);
    return { id, object: "job", deleted: true } as const;
  });

  addEventsRoute(app, context, waiters);
}
