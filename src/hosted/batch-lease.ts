// Decides which API process owns the files and batches. Any other stands by, and takes over when the lease lapses.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { link, mkdir, readFile, rename, rm } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import type { Redis } from "ioredis";
import { replaceFile } from "../batch/line-file.js";
import { errorCode } from "../protocol/errors.js";
import { checkVersion, FORMAT_VERSION } from "../queue/keys.js";
import { defineScript } from "../queue/script.js";

/** A process with another data folder cannot finish the owner's batches, so it gives the owner time to restart. */
const LEASES_OF_GRACE = 3;

export interface Holder {
  v: number;
  token: string;
  /** The id of its data folder. */
  folder: string;
  host: string;
  pid: number;
}

const claim = defineScript(`
local me = cjson.decode(args.me)
local now = now_ms()
local stored = redis.call("HMGET", key("batch-owner"), "holder", "until")
if stored[1] then
  local holder = cjson.decode(stored[1])
  local free_at = stored[2] + (holder.folder == me.folder and 0 or args.graceMs)
  if holder.token ~= me.token and holder.token ~= args.deadToken and now < free_at then return stored[1] end
end
redis.call("HSET", key("batch-owner"), "holder", args.me, "until", now + args.forMs)
return args.me
`);

/** Names the data folder, whichever path it is mounted at. */
async function folderId(folder: string): Promise<string> {
  const path = join(folder, "folder.json");
  const text = await readFile(path, "utf8").catch(async (error) => {
    if (errorCode(error) !== "ENOENT") throw error;
    const id = randomUUID();
    const mine = join(folder, id);
    await mkdir(folder, { recursive: true, mode: 0o700 });
    await replaceFile(mine, [JSON.stringify({ v: FORMAT_VERSION, id })]);
    // Of two processes that start together, only the first makes the link. Some volumes have no links.
    await link(mine, path).catch(() => (existsSync(path) ? undefined : rename(mine, path)));
    await rm(mine, { force: true });
    return readFile(path, "utf8");
  });
  const { v, id } = JSON.parse(text);
  checkVersion(path, v);
  return id;
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return errorCode(error) !== "ESRCH";
  }
}

export class BatchLease {
  /** Who had the lease when Redis last answered. */
  holder: Holder | undefined;
  #heldUntil = 0;

  private constructor(
    private readonly redis: Redis,
    private readonly me: Holder,
    private readonly leaseMs: number,
  ) {}

  static async open(redis: Redis, folder: string, leaseMs: number): Promise<BatchLease> {
    const me = { token: randomUUID(), folder: await folderId(folder), host: hostname(), pid: process.pid };
    return new BatchLease(redis, { v: FORMAT_VERSION, ...me }, leaseMs);
  }

  /** Nobody else is known to have the lease. This stays true while Redis is away. */
  get isMine(): boolean {
    return this.holder?.token === this.me.token;
  }

  /** Nobody else can have the lease. Check this before each write to a batch, since the lease of a paused process lapses. */
  get isCertain(): boolean {
    return performance.now() < this.#heldUntil;
  }

  get sharesFolder(): boolean {
    return this.holder?.folder === this.me.folder;
  }

  /** Takes the lease, renews it, or learns who has it. True if this process has had it since the last call. */
  async renew(): Promise<boolean> {
    const isFirst = this.holder === undefined;
    const heldUntil = this.#heldUntil;
    const { token, host, pid } = await this.#claim(this.leaseMs);
    // A restart after a crash need not wait out the lease of the process that it replaces.
    if (isFirst && this.sharesFolder && host === this.me.host && !isRunning(pid)) {
      await this.#claim(this.leaseMs, token);
    }
    return this.isMine && performance.now() < heldUntil;
  }

  async release(): Promise<void> {
    if (this.isMine) await this.#claim(0);
  }

  async #claim(forMs: number, deadToken = ""): Promise<Holder> {
    const askedAt = performance.now();
    const graceMs = LEASES_OF_GRACE * this.leaseMs;
    const holder = JSON.parse(
      String(await claim(this.redis, { me: JSON.stringify(this.me), forMs, graceMs, deadToken })),
    );
    this.holder = holder;
    this.#heldUntil = this.isMine ? askedAt + forMs : 0;
    return holder;
  }
}
