// `plateau retire`: ends a model or an application's queue that no worker will serve again. It needs Redis itself, as it
// fails every owner's jobs.
import type { Command } from "commander";
import { openBroker } from "../queue/broker.js";
import { retireModel, retireQueue } from "../queue/job/retire.js";
import { connectRedis } from "../queue/redis/connect.js";
import { flag } from "./flags.js";

export function define(command: Command): void {
  command
    .argument("<name>", "a model's name, as /v1/models shows it")
    .option(
      "--application-queue",
      "the name is that of a queue that workers served with --queue, as PREFIX:NAME",
    )
    .addOption(flag("--redis <url>", "redis://, rediss:// or a socket's path").makeOptionMandatory())
    .action(async (name: string, flags: { redis: string; applicationQueue?: boolean }) => {
      const broker = await openBroker(await connectRedis(flags.redis, "fail-fast"), { progress: false });
      try {
        if (flags.applicationQueue) {
          await retireQueue(broker, name);
          console.log(`Retired ${name}. Its jobs are left as they are.`);
        } else {
          const failed = await retireModel(broker, name);
          console.log(`Retired ${name}. Unfinished jobs that failed with it: ${failed}.`);
        }
      } finally {
        broker.notices.close();
        broker.redis.disconnect();
      }
    });
}
