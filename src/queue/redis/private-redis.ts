// The Redis that `plateau serve` runs for itself: a unix socket and an append-only file in the data folder.
import { type ChildProcess, spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { lstat, mkdir, statfs } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { messageOf } from "../../protocol/errors.js";
import { formatBytes } from "../../protocol/units.js";
import { isListening } from "../../system/socket.js";
import { PACKED_VALUE_BYTES } from "../job/record.js";
import { provideRedisServer } from "./server.js";

const LONGEST_SOCKET_PATH = 100;
/** The pause before a restart doubles while Redis keeps ending soon after its start. */
const RESTART_PAUSE_MS = { first: 100, longest: 5000 };
const NEARLY_FULL_BYTES = 2 ** 20;
const PREDECESSOR_WAIT_MS = 3000;

// Our end of the pipe on stdin closes however this process dies, kill -9 included, and the shell then stops Redis.
const WRAPPER_SCRIPT = `
exec 3<&0
"$@" &
server=$!
(read -r line <&3; kill $server; kill -CONT $server) >/dev/null 2>&1 &
wait $server
status=$?
kill $! 2>/dev/null
exit $status
`;

/** A unix socket's path must fit in `sun_path`, 108 bytes on Linux. A deep data folder's goes in a temporary one. */
async function socketPathFor(folder: string): Promise<string> {
  const beside = join(folder, "redis.sock");
  if (Buffer.byteLength(beside) <= LONGEST_SOCKET_PATH) return beside;
  const short = join(tmpdir(), `plateau-${createHash("sha256").update(folder).digest("hex").slice(0, 16)}`);
  await mkdir(short, { recursive: true, mode: 0o700 });
  if ((await lstat(short)).uid !== process.getuid?.()) throw new Error(`${short} belongs to another user.`);
  return join(short, "redis.sock");
}

/** Redis marks its warnings with "#". A write that a full disk cuts short gives no errno, so we look at the disk too. */
async function causeOfEnd(output: string, folder: string): Promise<string> {
  const warnings = [...output.matchAll(/ # (.*)/g)].slice(-3).map(([, text]) => text);
  const said = warnings.join(" ") || output.trim().split("\n").at(-1) || "It gave no reason.";
  const disk = await statfs(folder).catch(() => undefined);
  const freeBytes = disk ? disk.bavail * disk.bsize : Number.POSITIVE_INFINITY;
  if (freeBytes >= NEARLY_FULL_BYTES && !said.includes("No space left")) return said;
  return `The disk that holds ${folder} is full (${formatBytes(freeBytes)} free). ${said}`;
}

export class PrivateRedis {
  #shell: ChildProcess | undefined;
  #closed = false;
  #pauseMs = 0;

  private constructor(
    /** The socket's path. */
    readonly url: string,
    private readonly program: string,
    private readonly folder: string,
    private readonly log: Logger,
  ) {}

  static async start(dataDir: string, log: Logger): Promise<PrivateRedis> {
    const program = await provideRedisServer((message) => log.info(message));
    const folder = resolve(dataDir, "redis");
    await mkdir(folder, { recursive: true, mode: 0o700 });
    const redis = new PrivateRedis(await socketPathFor(folder), program, folder, log);
    // The Redis of a process that was just killed may still be closing its file.
    const deadline = Date.now() + PREDECESSOR_WAIT_MS;
    while (await isListening(redis.url)) {
      if (Date.now() > deadline) {
        throw new Error(`Another "plateau serve" is using ${dataDir}. Stop it, or pass another --data-dir.`);
      }
      await sleep(50);
    }
    await redis.#launch();
    return redis;
  }

  /** It awaits nothing before the spawn, so `close` cannot miss the new process. */
  async #launch(): Promise<void> {
    rmSync(this.url, { force: true });
    const settings = {
      port: "0",
      unixsocket: this.url,
      unixsocketperm: "600",
      dir: this.folder,
      save: "",
      appendonly: "yes",
      // With "everysec", Redis may answer before it has written, and a 202 would not survive kill -9.
      appendfsync: "always",
      "maxmemory-policy": "noeviction",
      "hash-max-ziplist-value": String(PACKED_VALUE_BYTES),
    };
    const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
    // Detached, so that Ctrl-C does not take Redis away from a worker that is still draining.
    const shell = spawn("/bin/sh", ["-c", WRAPPER_SCRIPT, "sh", this.program, ...flags], { detached: true });
    this.#shell = shell;
    let output = "";
    await new Promise<void>((ready, fail) => {
      const collect = (data: Buffer) => {
        output = (output + data).slice(-2000);
        if (!/ready to accept connections/i.test(output)) return;
        output = "";
        ready();
      };
      shell.stdout.on("data", collect);
      shell.stderr.on("data", collect);
      shell.once("error", fail);
      shell.once("close", async () => {
        fail(new Error(`The private Redis did not start: ${await causeOfEnd(output, this.folder)}`));
      });
    });
    // Redis shares the shell's output, so "close" comes only when both have ended.
    const readyAt = Date.now();
    shell.once("close", async () => {
      if (Date.now() - readyAt > RESTART_PAUSE_MS.longest) this.#pauseMs = 0;
      await this.#restart(
        `The private Redis ended; starting it again. ${await causeOfEnd(output, this.folder)}`,
      );
    });
  }

  async #restart(cause: string): Promise<void> {
    if (this.#closed) return;
    this.log.error(cause);
    await sleep(this.#pauseMs, null, { ref: false });
    this.#pauseMs = Math.min(RESTART_PAUSE_MS.longest, Math.max(RESTART_PAUSE_MS.first, 2 * this.#pauseMs));
    if (!this.#closed) await this.#launch().catch((error) => void this.#restart(messageOf(error)));
  }

  async close(): Promise<void> {
    this.#closed = true;
    const shell = this.#shell;
    if (!shell || shell.exitCode !== null || shell.signalCode !== null) return;
    shell.stdin?.end();
    await once(shell, "exit");
  }
}
