// The routes that send a job's or a batch's webhook again.
import type { FastifyInstance, FastifyRequest } from "fastify";
import { Type } from "typebox";
import { badRequest } from "../protocol/errors.js";
import { Delivery } from "../webhook/delivery.js";
import type { Webhooks } from "../webhook/webhooks.js";

/** It throws a 404 for an id that the request's owner does not have. */
export type FindSubject = (
  request: FastifyRequest,
  id: string,
) => Promise<{ url: string | null; final: boolean }>;

export function addWebhookRoutes(app: FastifyInstance, webhooks: Webhooks, find: FindSubject): void {
  for (const [kind, collection] of Object.entries({ job: "jobs", batch: "batches" })) {
    const schema = {
      summary: `Send a ${kind}'s webhook again`,
      tags: [collection],
      params: Type.Object({ id: Type.String() }),
      response: { 202: Delivery },
    };
    app.post<{ Params: { id: string } }>(
      `/v1/${collection}/:id/webhook`,
      { schema },
      async (request, reply) => {
        const { id } = request.params;
        const { url, final } = await find(request, id);
        if (url === null) throw badRequest("no_webhook", `${id} was submitted without a webhook_url.`);
        if (!final)
          throw badRequest("not_finished", `${id} has not ended yet. Its webhook is sent when it does.`);
        return reply.code(202).send(await webhooks.sendAgain(id, url));
      },
    );
  }
}
