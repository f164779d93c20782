// What `serve`, `api` and `worker` share as processes: their common flags, the log, and an orderly stop.
import type { Command } from "commander";
import type { Redis } from "ioredis";
import { destination, type Logger, pino } from "pino";
import { type ConnectionMode, connectRedis, DEFAULT_REDIS_TIMEOUT_MS } from "../queue/redis/connect.js";
import { untilAborted } from "../system/until-aborted.js";
import { type Role, startTelemetry, type Telemetry } from "../telemetry/sdk.js";
import { addFlags, flag, milliseconds } from "./flags.js";

export interface ServiceFlags {
  redis?: string;
  redisTimeout: number;
  drainTimeout: number;
  logLevel: string;
}

export interface ServiceProcess {
  log: Logger;
  telemetry: Telemetry;
  /** Aborts on SIGTERM or SIGINT. */
  stopping: AbortSignal;
  /** Aborts once the drain timeout has passed after that, or on a second signal. */
  deadline: AbortSignal;
  stopped: Promise<void>;
  /** Registers what must be closed at the end, in reverse order, however the process gets there. */
  defer(close: () => unknown): void;
  /** The connection is closed at the end. */
  connectRedis(url: string, mode: ConnectionMode): Promise<Redis>;
}

/** One Ctrl-C can arrive twice: from the terminal, and again through npm. */
const ECHO_MS = 500;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** A time that a timer can hold. A longer one would fire at once. */
export function timerMilliseconds(leastMs: number): (text: string) => number {
  return (text) => {
    const value = milliseconds(text);
    if (value >= leastMs && value <= LONGEST_TIMER_MS) return value;
    throw new Error(`It must be from ${leastMs}ms to 24d.`);
  };
}

export function addServiceFlags(command: Command, redis: "required" | "optional"): Command {
  const fallback = redis === "optional" ? " (default: a private Redis in the data folder)" : "";
  return addFlags(command, "Service:", [
    flag(
      "--redis <url>",
      `redis://, rediss://, redis+sentinel:// or a socket's path${fallback}`,
    ).makeOptionMandatory(redis === "required"),
    flag(
      "--redis-timeout <time>",
      "how long Redis may be silent before it counts as away",
      timerMilliseconds(100),
    ).default(DEFAULT_REDIS_TIMEOUT_MS, `${DEFAULT_REDIS_TIMEOUT_MS / 1000}s`),
    flag("--drain-timeout <time>", "how long work may go on after SIGTERM", timerMilliseconds(0)).default(
      25_000,
      "25s",
    ),
    flag("--log-level <level>", "what is logged").choices(["debug", "info", "warn", "error"]).default("info"),
  ]);
}

/** Plain lines on a terminal, and JSON anywhere else. */
function openLog(level: string): Logger {
  const options = { level, base: undefined, formatters: { level: (label: string) => ({ level: label }) } };
  if (!process.stderr.isTTY) return pino(options, destination({ dest: 2, sync: true }));
  return pino(options, {
    write(line) {
      const { level, time: _time, msg, ...fields } = JSON.parse(line);
      const details = Object.keys(fields).length > 0 ? ` ${JSON.stringify(fields)}` : "";
      process.stderr.write(`${level === "info" ? "" : `${level}: `}${msg}${details}\n`);
    },
  });
}

function watchSignals(drainTimeoutMs: number, log: Logger) {
  const stopping = new AbortController();
  const deadline = new AbortController();
  let firstAt = 0;
  const onSignal = (name: string) => {
    if (stopping.signal.aborted) {
      if (Date.now() - firstAt > ECHO_MS) deadline.abort();
      return;
    }
    firstAt = Date.now();
    log.info(
      `Stopping on ${name}. Running jobs get ${drainTimeoutMs / 1000}s; signal again to hand them back now.`,
    );
    setTimeout(() => deadline.abort(), drainTimeoutMs);
    stopping.abort();
  };
  process.on("SIGTERM", onSignal).on("SIGINT", onSignal);
  // A write past `ulimit -f` then fails with a message, as on a full disk.
  process.on("SIGXFSZ", () => {});
  const stopped = new Promise<void>((resolve) => stopping.signal.addEventListener("abort", () => resolve()));
  return { stopping: stopping.signal, deadline: deadline.signal, stopped };
}

export async function runService(
  role: Role,
  flags: ServiceFlags,
  run: (service: ServiceProcess) => Promise<void>,
): Promise<never> {
  const log = openLog(flags.logLevel);
  const signals = watchSignals(flags.drainTimeout, log);
  const telemetry = await startTelemetry(role);
  const closers: (() => unknown)[] = [() => telemetry.close()];
  const defer = (close: () => unknown) => closers.push(close);
  const connect = async (url: string, mode: ConnectionMode) => {
    const redis = await untilAborted(connectRedis(url, mode, log, flags.redisTimeout), signals.stopping);
    defer(() => redis.disconnect());
    return redis;
  };
  try {
    await run({ log, telemetry, ...signals, defer, connectRedis: connect });
    await telemetry.readLastMetrics();
  } catch (error) {
    // A start that the user cut short is no failure.
    if (!signals.stopping.aborted) throw error;
  } finally {
    for (const close of closers.reverse()) await close();
  }
  // Commands that wait for an absent Redis would keep the process alive.
  process.exit(0);
}
