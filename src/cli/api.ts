// `plateau api`: the API, the webhook sender and the batch coordinator, against a Redis that workers share.
import type { Command } from "commander";
import { addApiFlags, serverOptionsFrom, startServer } from "./api-role.js";
import { addLimitFlags } from "./engine-flags.js";
import { addServiceFlags, runService, type ServiceFlags } from "./service-process.js";

export function define(command: Command): void {
  addLimitFlags(addApiFlags(addServiceFlags(command, "required")));
  command.action((flags: Required<ServiceFlags>) => {
    const options = serverOptionsFrom(command);
    return runService("api", flags, async (service) => {
      const server = await startServer(service, flags.redis, options);
      await service.stopped;
      await server.drain(service.deadline);
    });
  });
}
