// `plateau api`: the API, the webhook sender and the batch coordinator, against a Redis that workers share.
// `plateau serve` uses its flags and its start too.
import { mkdir } from "node:fs/promises";
import { resolve } from "node:path";
import type { Command } from "commander";
import ipaddr from "ipaddr.js";
import { ownersOf, parseApiKeys } from "../api/auth.js";
import { parseHostName } from "../api/hosts.js";
import type { ServerOptions } from "../api/server.js";
import type { BatchFlags } from "../hosted/context.js";
import type { Limits } from "../protocol/limits.js";
import { type Alias, DEFAULT_POLICY, ownersShareOf } from "../queue/policy.js";
import { addLimitFlags, limitsFrom } from "./engine-flags.js";
import { addFlags, flag, integer, milliseconds, repeatedFlag, size } from "./flags.js";
import { addBatchFlags } from "./hosted-flags.js";
import type { ServiceProcess } from "./service-process.js";
import { addServiceFlags, runService, type ServiceFlags } from "./service-process.js";
import { type SizeFlags, sizeFlags } from "./size-flags.js";
import { addWebhookFlags, type WebhookFlags, webhookOptionsFrom } from "./webhook-flags.js";

export type ApiFlags = Limits &
  WebhookFlags &
  SizeFlags &
  BatchFlags & {
    host: string;
    port: number;
    probePort?: number;
    dataDir: string;
    store?: string;
    apiKey?: string[];
    operatorKey?: string[];
    alias?: Alias[];
    allowUnauthenticated?: boolean;
    allowedHost?: string[];
    retention: number;
    maxWaiting: number;
    maxWaitingPerOwner?: number;
    maxStoredPerOwner?: number;
  };

const SHARE = "(default: nine tenths, with several owners)";

function alias(text: string): Alias {
  const [, name, model] = /^([^=]+)(?:=(.+))?$/.exec(text) ?? [];
  if (!name) throw new Error("Write it as NAME, or NAME=MODEL.");
  return { name, model };
}

export function addApiFlags(command: Command): Command {
  const { retentionMs, maxWaiting } = DEFAULT_POLICY;
  addFlags(command, "API:", [
    flag("--host <address>", "the address to listen on").default("127.0.0.1"),
    flag("--port <port>", "the port to listen on; 0 picks a free one", integer(0, 65_535)).default(8080),
    flag("--probe-port <port>", "another port for /healthz and /readyz alone", integer(1, 65_535)),
    flag("--data-dir <folder>", "holds the default store, scratch files and the private Redis").default(
      ".plateau",
    ),
    flag(
      "--store <location>",
      "a folder or s3://BUCKET/PREFIX, for files and finished results (default: in the data folder)",
    ),
    // Checked after parsing, as a parser's error would print the secret.
    repeatedFlag("--api-key <[owner=]secret>", "a key that requests must carry; repeat it for more", String),
    repeatedFlag("--operator-key <secret>", "a key that reads every owner's status and usage", String),
    flag("--allow-unauthenticated", "listen beyond this machine with no --api-key"),
    repeatedFlag(
      "--allowed-host <name>",
      "another Host that a server with no key answers to; repeat it for more",
      parseHostName,
    ),
    repeatedFlag(
      "--alias <name[=model]>",
      "another name for a model, such as gpt-4o-mini; repeat it for more",
      alias,
    ),
    flag("--retention <time>", "how long results are kept", milliseconds).default(retentionMs, "4d"),
    ...sizeFlags(),
    flag("--max-waiting <n>", "jobs that have not ended", integer(1)).default(maxWaiting),
    flag("--max-waiting-per-owner <n>", `one owner's part of --max-waiting ${SHARE}`, integer(1)),
    flag("--max-stored-per-owner <size>", `one owner's part of --max-stored ${SHARE}`, size),
  ]);
  return addBatchFlags(addWebhookFlags(command));
}

function isLoopback(host: string): boolean {
  return host === "localhost" || (ipaddr.isValid(host) && ipaddr.process(host).range() === "loopback");
}

/** Commander takes any value of a switch's variable for "on", and "false" must not open the API. */
function optedOut(command: Command): boolean {
  const source = command.getOptionValueSource("allowUnauthenticated");
  return source === "cli" || /^(1|true|yes)$/i.test(process.env.PLATEAU_ALLOW_UNAUTHENTICATED ?? "");
}

export function serverOptionsFrom(command: Command): ServerOptions {
  const flags = command.opts<ApiFlags>();
  const { host, port, retention, maxStored, maxWaiting } = flags;
  const keys = parseApiKeys(flags.apiKey ?? [], flags.operatorKey);
  const owners = ownersOf(keys);
  if (keys.length === 0 && !isLoopback(host) && !optedOut(command)) {
    throw new Error(
      `--host ${host} can be reached from other machines. Add --api-key, or --allow-unauthenticated.`,
    );
  }
  return {
    host,
    port,
    probePort: flags.probePort,
    keys,
    // A name given to --host is plainly one that callers use.
    allowedHosts: [
      ...(flags.allowedHost ?? []),
      ...(isLoopback(host) || ipaddr.isValid(host) ? [] : [parseHostName(host)]),
    ],
    maxConnections: flags.maxConnections,
    dataDir: resolve(flags.dataDir),
    store: flags.store,
    policy: {
      retentionMs: retention,
      maxStoredBytes: maxStored,
      maxWaiting,
      maxStoredBytesPerOwner: flags.maxStoredPerOwner ?? ownersShareOf(maxStored, owners),
      maxWaitingPerOwner: flags.maxWaitingPerOwner ?? ownersShareOf(maxWaiting, owners),
      limits: limitsFrom(flags),
      aliases: flags.alias ?? [],
    },
    webhooks: webhookOptionsFrom(flags),
    batches: flags,
  };
}

/** The server's code is imported only here, so that `serve` can start its engines first. */
export async function startServer(service: ServiceProcess, redisUrl: string, options: ServerOptions) {
  const { log, telemetry, defer } = service;
  await mkdir(options.dataDir, { recursive: true, mode: 0o700 });
  const redis = await service.connectRedis(redisUrl, "fail-fast");
  const { runServer } = await import("../api/server.js");
  const server = await runServer(redis, log, telemetry, options);
  defer(() => server.close());
  log.info(`Listening on ${server.url}`);
  return server;
}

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
