// `plateau worker`: one engine for each model, which takes that model's work from Redis.
// `plateau serve` uses its flags and its start too.
import type { Command } from "commander";
import type { EngineOptions } from "../plan/options.js";
import { formatBytes } from "../protocol/units.js";
import { PREFIX } from "../queue/keys.js";
import { openModels } from "../runner/supervisor/model-set.js";
import {
  DEFAULT_HANG_TIMEOUT_MS,
  DEFAULT_LOAD_TIMEOUT_MS,
  type Supervisor,
} from "../runner/supervisor/supervisor.js";
import { progressReporter } from "../system/progress.js";
import { untilAborted } from "../system/until-aborted.js";
import {
  addEngineFlags,
  limitsFrom,
  type ModelsFlags,
  modelOptionsFrom,
  modelsFlag,
} from "./engine-flags.js";
import { addFlags, flag, integer, repeatedFlag } from "./flags.js";
import {
  addServiceFlags,
  runService,
  type ServiceFlags,
  type ServiceProcess,
  timerMilliseconds,
} from "./service-process.js";

export interface WorkerFlags extends ModelsFlags {
  idleUnload?: number;
  hangTimeout: number;
  loadTimeout: number;
  lockDuration: number;
  lookAhead?: number;
  readyFile?: string;
  queue?: string[];
  queuePrefix: string;
}

function queueName(text: string): string {
  if (text === "" || text.includes(":")) throw new Error("A BullMQ queue needs a name, with no colon in it.");
  return text;
}

function queuePrefix(text: string): string {
  if (text === "" || text.startsWith(PREFIX))
    throw new Error(`It cannot be empty, or Plateau's own ${PREFIX}.`);
  return text;
}

/** Adds the engine and limit flags too. */
export function addWorkerFlags(command: Command): Command {
  const time = timerMilliseconds(100);
  addFlags(command, "Worker:", [
    repeatedFlag("--queue <name>", "a BullMQ queue of your own to serve too; repeat it for more", queueName),
    flag("--queue-prefix <prefix>", "the key prefix of those queues", queuePrefix).default("bull"),
    flag(
      "--keep-prefixes <time>",
      "keep every job's prompt and answer in the KV pool for this long",
      timerMilliseconds(0),
    ),
    flag("--idle-unload <time>", "give all engine memory back after this long idle", time),
    flag("--hang-timeout <time>", "restart an engine that makes no step for this long", time).default(
      DEFAULT_HANG_TIMEOUT_MS,
      `${DEFAULT_HANG_TIMEOUT_MS / 1000}s`,
    ),
    flag("--load-timeout <time>", "give up on a load of the weights that takes this long", time).default(
      DEFAULT_LOAD_TIMEOUT_MS,
      `${DEFAULT_LOAD_TIMEOUT_MS / 60_000}m`,
    ),
    flag("--lock-duration <time>", "how long a silent worker keeps its jobs", time).default(30_000, "30s"),
    flag(
      "--look-ahead <n>",
      "jobs held from each queue beyond those running (default: the slots, at least 4)",
      integer(1, 4096),
    ),
    flag("--ready-file <path>", "a file written on every heartbeat, for a probe"),
  ]);
  return addEngineFlags(command, modelsFlag());
}

/**
 * The engines load in processes of their own, so this process does `meanwhile` in that time. If `meanwhile` fails,
 * the load stops.
 */
async function loadModels<T>(
  { log, defer, stopping }: ServiceProcess,
  models: EngineOptions[],
  flags: WorkerFlags,
  meanwhile: () => Promise<T>,
): Promise<[Supervisor[], T]> {
  const failed = new AbortController();
  const [loaded, other] = await Promise.allSettled([
    openModels(models, {
      log,
      signal: AbortSignal.any([stopping, failed.signal]),
      idleUnloadMs: flags.idleUnload,
      hangTimeoutMs: flags.hangTimeout,
      loadTimeoutMs: flags.loadTimeout,
      onProgress: progressReporter(),
    }),
    meanwhile().catch((error) => {
      failed.abort(error);
      throw error;
    }),
  ]);
  if (loaded.status === "fulfilled") defer(loaded.value.close);
  if (other.status === "rejected") throw other.reason;
  if (loaded.status === "rejected") throw loaded.reason;
  return [loaded.value.runners, other.value];
}

/** `startBeside` starts the rest of the process while the models load. No work is taken until it has ended. */
export async function startWorker<T>(
  service: ServiceProcess,
  redisUrl: string,
  flags: WorkerFlags,
  startBeside: () => Promise<T>,
) {
  const { log } = service;
  const models = modelOptionsFrom(flags);
  // Before the model, so that a wrong address is not found out after a long download.
  const redis = await service.connectRedis(redisUrl, "patient");
  const [runners, { beside, runWorker }] = await loadModels(service, models, flags, async () => ({
    beside: await startBeside(),
    ...(await import("../worker/worker.js")),
  }));
  const { lockDuration: lockMs, lookAhead, readyFile } = flags;
  const starting = runWorker(redis, runners, log, {
    limits: limitsFrom(flags),
    lockMs,
    lookAhead,
    readyFile,
    applicationQueues: [...new Set(flags.queue)].map((name) => ({ name, prefix: flags.queuePrefix })),
  });
  // If Redis went away during the load, the start waits for it.
  const worker = await untilAborted(starting, service.deadline);

  const summaries = runners.map((runner) => {
    const { device, plan } = runner.status();
    const shape = `${plan.slots} slots, ${plan.context} tokens of context, a ceiling of ${formatBytes(plan.ceiling_bytes)}`;
    return `${runner.model.name} on ${device} (${shape})`;
  });
  return { worker, beside, models: runners.map(({ model }) => model.name), summary: summaries.join("; ") };
}

export function define(command: Command): void {
  addWorkerFlags(addServiceFlags(command, "required"));
  command.action((flags: Required<ServiceFlags> & WorkerFlags) =>
    runService("worker", flags, async (service) => {
      const { worker, summary } = await startWorker(service, flags.redis, flags, async () => {});
      service.log.info(`Ready: ${summary}`);
      await service.stopped;
      await worker.drain(service.deadline);
    }),
  );
}
