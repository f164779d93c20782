// Hosted batches, as the API starts and stops them.

import { BatchActions } from "../hosted/actions.js";
import { readSubject } from "../hosted/announce.js";
import { isFinal } from "../hosted/batch-record.js";
import type { BatchFlags } from "../hosted/context.js";
import { Coordinator } from "../hosted/coordinator.js";
import type { Subject } from "../webhook/event.js";
import { addBatchRoutes } from "./batch-routes.js";
import type { Api, ApiContext } from "./context.js";
import { addFileRoutes } from "./file-routes.js";

export interface Batches {
  addRoutes(app: Api): Promise<void>;
  /** For the webhook sender, in any API process. */
  readSubject(id: string): Promise<Subject | null>;
  /** Throws a 404 for a batch that is not this owner's. */
  findSubject(owner: string, id: string): Promise<{ url: string | null; final: boolean }>;
  close(): Promise<void>;
}

export async function startBatches(context: ApiContext, flags: BatchFlags): Promise<Batches> {
  const coordinator = await Coordinator.start(context, flags);
  const { files, records } = coordinator;
  return {
    async addRoutes(app) {
      await app.register(async (scope: Api) => {
        scope.addHook("preHandler", () => coordinator.ready());
        await addFileRoutes(scope, files, { maxBytes: flags.maxFileBytes, retentionMs: context.retentionMs });
        addBatchRoutes(scope, new BatchActions(context, flags, coordinator));
      });
    },
    readSubject: (id) => readSubject(context.redis, id),
    async findSubject(owner, id) {
      await coordinator.ready();
      const { webhookUrl, status } = await records.find(owner, id);
      return { url: webhookUrl, final: isFinal(status) };
    },
    close: () => coordinator.close(),
  };
}
