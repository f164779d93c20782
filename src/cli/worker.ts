// `plateau worker`: one engine that takes its model's work from Redis.
import type { Command } from "commander";
import { addServiceFlags, runService, type ServiceFlags } from "./service-process.js";
import { addWorkerFlags, startWorker, type WorkerFlags } from "./worker-role.js";

export function define(command: Command): void {
  addWorkerFlags(addServiceFlags(command, "required"));
  command.action((flags: Required<ServiceFlags> & WorkerFlags) =>
    runService("worker", flags, async (service) => {
      const { worker, summary } = await startWorker(service, flags.redis, flags);
      service.log.info(`Ready: ${summary}`);
      await service.stopped;
      await worker.drain(service.deadline);
    }),
  );
}
