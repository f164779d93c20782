// The routes that send a job's or a batch's webhook again.
import { badRequest } from "../protocol/errors.js";
import { isFinal } from "../protocol/job.js";
import { IdParams } from "../protocol/schema.js";
import { Delivery } from "../webhook/delivery.js";
import type { Api, ApiContext } from "./context.js";

export function addWebhookRoutes(app: Api, { jobs, batches, webhooks }: ApiContext): void {
  for (const [kind, collection] of Object.entries({ job: "jobs", batch: "batches" })) {
    const summary = `Send a ${kind}'s webhook again`;
    const schema = { summary, tags: [collection], params: IdParams, response: { 202: Delivery } };
    app.post(`/v1/${collection}/:id/webhook`, { schema }, async ({ owner, params: { id } }, reply) => {
      const job = id.startsWith("batch_") ? undefined : await jobs.get(owner, id);
      const { webhookUrl, status } = job ?? (await batches.find(owner, id));
      if (webhookUrl === null) throw badRequest("no_webhook", `${id} was submitted without a webhook_url.`);
      if (!isFinal(status))
        throw badRequest("not_finished", `${id} has not ended yet. Its webhook is sent when it does.`);
      return reply.code(202).send(await webhooks.sendAgain(id, webhookUrl, owner, job?.webhookAttempts));
    });
  }
}
