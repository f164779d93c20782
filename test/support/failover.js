// A Redis primary and its replica on loopback, and the two ways in which clients find whichever is primary: Sentinels,
// or one address that moves.
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Redis } from "ioredis";
import { provideRedisServer } from "../../dist/queue/redis/server.js";
import { freePort, launch, until } from "./processes.js";
import { startRedis } from "./redis.js";

const portOf = (server) => Number(new URL(server.url).port);

/**
 * Each command has a connection of its own. A write that Redis holds also holds the later commands of its connection,
 * so a caller's write on the server's `client` would block the steps of a failover, and UNPAUSE too.
 */
async function command({ client }, ...words) {
  const connection = client.duplicate().on("error", () => {});
  return connection.call(...words).finally(() => connection.disconnect());
}

async function replicationOf(server) {
  const lines = (await command(server, "INFO", "replication")).split("\r\n");
  return Object.fromEntries(lines.map((line) => line.split(":")));
}

export class RedisPair {
  static async start(password) {
    const args = ["--repl-diskless-sync-delay", "0", ...(password ? ["--masterauth", password] : [])];
    const pair = new RedisPair();
    pair.primary = await startRedis({ tcp: true, args, password, durable: true });
    pair.replica = await startRedis({ tcp: true, args, password, durable: true });
    await pair.replicate();
    return pair;
  }

  async replicate() {
    await command(this.replica, "REPLICAOF", "127.0.0.1", portOf(this.primary));
    await until(async () => (await replicationOf(this.replica)).master_link_status === "up");
  }

  /**
   * Holds the primary's writes until the replica has every one that was acknowledged. Replication is asynchronous,
   * so without this a test could not tell a write that Redis lost from one that Plateau did.
   */
  async holdWrites() {
    await until(async () => (await replicationOf(this.replica)).master_link_status === "up");
    await command(this.primary, "CLIENT", "PAUSE", 600_000, "WRITE");
    const written = Number((await replicationOf(this.primary)).master_repl_offset);
    await until(async () => Number((await replicationOf(this.replica)).master_repl_offset) >= written);
  }

  async releaseWrites(server) {
    await command(server, "CLIENT", "UNPAUSE");
  }

  swap() {
    [this.primary, this.replica] = [this.replica, this.primary];
  }

  async stop() {
    await Promise.all([this.primary.stop(), this.replica.stop()]);
  }
}

/** As a DNS name does, it leads new connections to the pair's primary, and leaves those that are open alone. */
export async function startMovingAddress(pair) {
  const sockets = new Set();
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ port: portOf(pair.primary), host: "127.0.0.1", noDelay: true });
    for (const [from, to] of [
      [client, upstream],
      [upstream, client],
    ]) {
      sockets.add(from);
      from.on("error", () => {}).pipe(to);
      from.on("close", () => sockets.delete(from) && to.destroy());
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `redis://127.0.0.1:${server.address().port}`,
    stop() {
      for (const socket of sockets) socket.destroy();
      server.close();
    },
  };
}

/** One Sentinel, with a quorum of one. It promotes the replica once the primary has been silent for `downAfterMs`. */
export async function startSentinel(pair, { downAfterMs, password }) {
  const dir = await mkdtemp(join(tmpdir(), "plateau-sentinel-"));
  const port = await freePort();
  const settings = [
    `bind 127.0.0.1\nport ${port}\ndir ${dir}`,
    `sentinel monitor jobs 127.0.0.1 ${portOf(pair.primary)} 1`,
    `sentinel down-after-milliseconds jobs ${downAfterMs}`,
    "sentinel failover-timeout jobs 5000",
    ...(password ? [`sentinel auth-pass jobs ${password}`, `requirepass ${password}`] : []),
  ];
  await writeFile(join(dir, "sentinel.conf"), settings.join("\n"));
  const server = launch(await provideRedisServer(console.error), [join(dir, "sentinel.conf"), "--sentinel"]);
  await server.printed(/\+slave /);
  const client = new Redis(port, "127.0.0.1", { password, enableReadyCheck: false });
  const ask = (question) => client.call("SENTINEL", question, "jobs");
  const sentinel = {
    port,
    output: server.output,
    url: `redis+sentinel://127.0.0.1:${port}/jobs`,
    /** Resolves once it has a replica that it could promote. */
    ready: () =>
      until(async () =>
        (await ask("REPLICAS")).some((fields) => fields.includes("slave") && fields.includes("ok")),
      ),
    setDownAfter: (ms) => client.call("SENTINEL", "SET", "jobs", "down-after-milliseconds", ms),
    /** Resolves once it has promoted the replica, and swaps the pair. */
    async failedOver() {
      const promoted = async () => Number((await ask("GET-MASTER-ADDR-BY-NAME"))[1]) === portOf(pair.replica);
      await until(promoted);
      pair.swap();
    },
    async stop() {
      client.disconnect();
      await server.kill();
      await rm(dir, { recursive: true, force: true });
    },
  };
  await sentinel.ready();
  return sentinel;
}
