// A real Redis of the test's own.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Redis } from "ioredis";
import { provideRedisServer } from "../../dist/queue/redis/server.js";
import { freePort, launch, restartable } from "./processes.js";

/**
 * Benchmarks sync each write to disk, as users do. Tests do so only when they ask for `durable`: without it Redis
 * still writes its log before it answers, so a kill loses nothing.
 */
export const DURABLE = !process.env.VITEST;

/** Listens on a unix socket, and with `tcp` on a loopback port too. `restart()` keeps the address and the data. */
export async function startRedis({ args = [], tcp = false, password, durable = DURABLE } = {}) {
  const dir = await mkdtemp(join(tmpdir(), "plateau-redis-"));
  const socket = join(dir, "redis.sock");
  const port = tcp ? await freePort() : 0;
  const settings = { dir, port, bind: "127.0.0.1", unixsocket: socket, save: "" };
  Object.assign(
    settings,
    { appendonly: "yes", appendfsync: durable ? "always" : "no" },
    password && { requirepass: password },
  );
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);

  const redis = await restartable(async () => {
    const server = launch(await provideRedisServer(console.error), [...flags, ...args]);
    await server.printed(/ready to accept connections/i);
    return {
      ...server,
      async stop() {
        redis.client.disconnect();
        await server.kill();
        await rm(dir, { recursive: true, force: true });
      },
    };
  });
  const client = new Redis(socket, { password, maxRetriesPerRequest: null, retryStrategy: () => 50 });
  client.on("error", () => {});
  const login = password ? `:${encodeURIComponent(password)}@` : "";
  return Object.assign(redis, { client, url: tcp ? `redis://${login}127.0.0.1:${port}` : socket });
}

/** How many commands Redis runs during `action`, those inside scripts too. */
export async function commandsDuring(client, action) {
  await client.config("RESETSTAT");
  await action();
  const counts = [...(await client.info("commandstats")).matchAll(/:calls=(\d+)/g)];
  return counts.reduce((sum, [, calls]) => sum + Number(calls), 0);
}
