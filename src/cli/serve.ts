// `plateau serve`: the API and a worker in one process, with a private Redis unless one is named.
import type { Command } from "commander";
import { EARLIER_DEFAULT_MODEL, EARLIER_DEFAULT_NAME } from "../model/default-model.js";
import { quote } from "../protocol/request-check.js";
import { forgetQueues } from "../queue/application-queues.js";
import type { Models } from "../queue/models.js";
import { PrivateRedis } from "../queue/redis/private-redis.js";
import { modelsWithQueues, type StrandedWork, strandedWork } from "../queue/stranded.js";
import { addApiFlags, serverOptionsFrom, startServer } from "./api.js";
import { addServiceFlags, runService, type ServiceFlags, type ServiceProcess } from "./service-process.js";
import { addWorkerFlags, startWorker, type WorkerFlags } from "./worker.js";

async function startPrivateRedis({ log, defer }: ServiceProcess, dataDir: string): Promise<string> {
  const redis = await PrivateRedis.start(dataDir, log);
  defer(() => redis.close());
  return redis.url;
}

function strandedNotice({ model, jobs, hasBatchRows }: StrandedWork): string {
  const work = [jobs > 0 && (jobs === 1 ? "1 job" : `${jobs} jobs`), hasBatchRows && "rows of a batch"];
  const [which, flag] =
    model === EARLIER_DEFAULT_NAME
      ? ["is no longer the default", `--model ${EARLIER_DEFAULT_MODEL}`]
      : ["is not served now", "the --model that served it"];
  return (
    `This data folder has work waiting for ${quote(model)}, which ${which}: ${work.filter(Boolean).join(", and ")}. ` +
    `To run it, start again with ${flag}.`
  );
}

/** No other worker will come for the models that this data folder served before. Their work stays in its queues. */
async function forgetOtherModels(
  { log }: ServiceProcess,
  registry: Models,
  queued: string[],
  served: string[],
): Promise<void> {
  await registry.forgetAllBut(served);
  const others = queued.filter((model) => !served.includes(model));
  for (const work of await strandedWork(registry.redis, others)) log.warn(strandedNotice(work));
}

export function define(command: Command): void {
  addWorkerFlags(addApiFlags(addServiceFlags(command, "optional")));
  command.action((flags: ServiceFlags & WorkerFlags) => {
    const options = { ...serverOptionsFrom(command), awaitsModel: true };
    return runService("serve", flags, async (service) => {
      const redisUrl = flags.redis ?? (await startPrivateRedis(service, options.dataDir));
      const { worker, beside, models, summary } = await startWorker(service, redisUrl, flags, async () => {
        const server = await startServer(service, redisUrl, options);
        // A private Redis has no other worker, and this one is about to register its own queues.
        if (!flags.redis) await forgetQueues(server.models.redis, () => true);
        return { server, queued: flags.redis ? [] : await modelsWithQueues(server.models.redis) };
      });
      const { server, queued } = beside;
      await (flags.redis ? server.models.list() : forgetOtherModels(service, server.models, queued, models));
      server.modelLoaded();
      service.log.info(`Ready at ${server.url}: ${summary}`);

      await service.stopped;
      const answered = server.drain(service.deadline);
      await worker.drain(service.deadline);
      // With the only worker gone, the calls that are left would wait for nothing.
      if (flags.redis) await answered;
    });
  });
}
