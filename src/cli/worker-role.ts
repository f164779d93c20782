// The worker's flags, and its start, for `plateau worker` and `plateau serve`.
import type { Command } from "commander";
import { formatBytes } from "../protocol/units.js";
import { connectRedis } from "../queue/redis.js";
import { DEFAULT_HANG_TIMEOUT_MS, Supervisor } from "../runner/supervisor/supervisor.js";
import { progressReporter } from "../system/progress.js";
import { Worker } from "../worker/worker.js";
import { addEngineFlags, type EngineFlags, engineOptionsFrom, limitsFrom } from "./engine-flags.js";
import { flag, integer } from "./flags.js";
import { type ServiceProcess, timerMilliseconds } from "./service-process.js";

export interface WorkerFlags extends EngineFlags {
  idleUnload?: number;
  hangTimeout: number;
  lockDuration: number;
  lookAhead?: number;
  readyFile?: string;
}

/** Adds the engine and limit flags too. */
export function addWorkerFlags(command: Command): Command {
  const time = timerMilliseconds(100);
  const options = [
    flag("--idle-unload <time>", "give all engine memory back after this long idle", time),
    flag("--hang-timeout <time>", "restart an engine that makes no step for this long", time).default(
      DEFAULT_HANG_TIMEOUT_MS,
      `${DEFAULT_HANG_TIMEOUT_MS / 1000}s`,
    ),
    flag("--lock-duration <time>", "how long a silent worker keeps its jobs", time).default(30_000, "30s"),
    flag(
      "--look-ahead <n>",
      "jobs held beyond those running (default: the slots, at least 4)",
      integer(1, 4096),
    ),
    flag("--ready-file <path>", "a file written on every heartbeat, for a probe"),
  ];
  for (const option of options) command.addOption(option.helpGroup("Worker:"));
  return addEngineFlags(command);
}

export async function startWorker(service: ServiceProcess, redisUrl: string, flags: WorkerFlags) {
  const { log, defer, stopping } = service;
  const engineOptions = engineOptionsFrom(flags);
  // Before the model, so that a wrong address is not found out after a long download.
  const redis = await connectRedis(redisUrl, "patient", log);
  defer(() => redis.disconnect());
  const runner = await Supervisor.open(engineOptions, {
    log,
    signal: stopping,
    idleUnloadMs: flags.idleUnload,
    hangTimeoutMs: flags.hangTimeout,
    onProgress: progressReporter(),
  });
  defer(() => runner.close());
  const { lockDuration: lockMs, lookAhead, readyFile } = flags;
  const worker = await Worker.start(redis, runner, log, {
    limits: limitsFrom(flags),
    lockMs,
    lookAhead,
    readyFile,
  });

  const { device, plan } = runner.status();
  const shape = `${plan.slots} slots, ${plan.context} tokens of context, a ceiling of ${formatBytes(plan.ceiling_bytes)}`;
  return { worker, model: runner.model.name, summary: `${runner.model.name} on ${device} (${shape})` };
}
