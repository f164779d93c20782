// Moves finished jobs from Redis to this API's store, many to a pack, and erases from the store what has been deleted or
// is past its retention. Every API runs one, and they take turns.
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { errorCode, messageOf } from "../../protocol/errors.js";
import type { FileStore } from "../../store/file-store.js";
import { newId } from "../ids.js";
import type { ChunkPage, JobsBroker } from "../job/jobs.js";
import { packJob } from "../job/packed-job.js";
import { recordOf } from "../job/record.js";
import { key } from "../keys.js";
import { asOutage } from "../outage.js";
import { MOVER_TOPIC } from "../packs/pack-index.js";
import { readPolicy } from "../policy.js";
import { MissingFile } from "../store-relay.js";
import * as scripts from "./scripts.js";

const PACK_FOLDER = "results/";
/** It ends in the pack's number. Any other file in the folder is not Plateau's. */
const PACK_FILE = new RegExp(`^${PACK_FOLDER}pack_[0-9a-f]{32}-(\\d+)$`);

const RETRY_MS = 2000;
const WARNING_SPACING_MS = 600_000;
const ORPHAN_SWEEP_MS = 3_600_000;
/** Far longer than a write takes, and than two clocks differ. */
const ORPHAN_GRACE_MS = 600_000;
/** A store's write costs a system call for each piece, and most jobs are small. */
const PIECE_BYTES = 2 ** 16;

type TurnOf<Kind> = Extract<scripts.Turn, [Kind, ...unknown[]]>;
type Lease = { token: string; store: string };

async function* gathered(pieces: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const held: Buffer[] = [];
  let bytes = 0;
  for await (const piece of pieces) {
    held.push(piece);
    bytes += piece.length;
    if (bytes < PIECE_BYTES) continue;
    yield Buffer.concat(held.splice(0));
    bytes = 0;
  }
  yield Buffer.concat(held);
}

export class Mover {
  #first: "move" | "chore" = "move";
  #warnedAt = 0;

  constructor(
    private readonly broker: JobsBroker,
    private readonly store: FileStore,
    private readonly log: Logger,
  ) {}

  /** Resolves once `signal` has aborted and the turn in hand has been given up. */
  async run(signal: AbortSignal): Promise<void> {
    using watch = this.broker.notices.watch(MOVER_TOPIC, scripts.LONGEST_REST_MS);
    let sweepAt = 0;
    while (!signal.aborted) {
      try {
        const restMs = await this.takeTurn(signal);
        if (restMs > 0 && Date.now() >= sweepAt) {
          sweepAt = Date.now() + ORPHAN_SWEEP_MS;
          this.sweepOrphans().catch((error) => this.log.debug(messageOf(error)));
        }
        if (restMs > 0) await watch.changed(restMs, signal);
      } catch (error) {
        if (!signal.aborted && !asOutage(error)) this.#warn(error);
        await sleep(RETRY_MS, null, { signal }).catch(() => {});
      }
    }
  }

  /** Does one thing that is due. Gives the milliseconds for which nothing is due, unless a notice comes. */
  async takeTurn(signal?: AbortSignal): Promise<number> {
    const { redis } = this.broker;
    const lease = { token: newId("pack"), store: this.store.id };
    const turn = await scripts.takeTurn(redis, {
      ...lease,
      file: PACK_FOLDER + lease.token,
      first: this.#first,
    });
    if (turn[0] === "rest") return turn[1];
    this.#first = turn[0] === "move" ? "chore" : "move";
    const renewal = setInterval(() => scripts.renewLease(redis, lease).catch(() => {}), scripts.LEASE_MS / 4);
    try {
      if (turn[0] === "move") await this.#move(lease, turn, signal);
      else if (turn[0] === "rewrite") await this.#rewrite(lease, turn, signal);
      else await this.#erase(lease, turn[1]);
    } catch (error) {
      const hasMoveFailed = turn[0] === "move" && !signal?.aborted;
      await scripts.giveUp(redis, { ...lease, ...(hasMoveFailed && { failure: messageOf(error) }) });
      throw error;
    } finally {
      clearInterval(renewal);
    }
    return 0;
  }

  /**
   * Erases the packs that Redis has forgotten, as after a restore from a backup. Each is left until the retention of its
   * jobs has ended, so an API that is started on the wrong Redis destroys nothing.
   */
  async sweepOrphans(graceMs = ORPHAN_GRACE_MS): Promise<void> {
    const writtenBy = Date.now() - (await readPolicy(this.broker.redis)).retentionMs - graceMs;
    // A name starts with the time of its write, as `newId` gives it.
    const lastName = `${PACK_FOLDER}pack_${(1000 * Math.max(0, writtenBy)).toString(16).padStart(14, "0")}`;
    for await (const file of this.store.list(PACK_FOLDER)) {
      const pack = PACK_FILE.exec(file.key)?.[1];
      if (!pack) continue;
      if (file.key > lastName) return;
      await this.#removeUnlessCommitted(Number(pack), file.key);
    }
  }

  /** A refusal does not prove that a commit failed: Redis also refuses the repeat of one that succeeded. */
  async #removeUnlessCommitted(pack: number, file: string): Promise<void> {
    if ((await this.broker.redis.hget(key("pack", String(pack)), "file")) !== file)
      await this.store.remove(file);
  }

  async #move(lease: Lease, [, pack, file, jobs]: TurnOf<"move">, signal?: AbortSignal): Promise<void> {
    const rows: (string | number)[] = [];
    await this.store.write(file, gathered(this.#packed(jobs, rows)), { signal });
    const isCommitted = await scripts.commitMove(this.broker.redis, { ...lease, pack, file }, rows);
    if (!isCommitted) return this.#removeUnlessCommitted(pack, file);
    if (this.#warnedAt) this.log.info("Finished jobs are moving to the store again.");
    this.#warnedAt = 0;
  }

  /** Adds each job's values for `commitMove` to `rows`. */
  async *#packed(jobs: scripts.TakenJob[], rows: (string | number)[]): AsyncGenerator<Buffer> {
    let end = 0;
    for (const [values, hasRequest, hasStreamed] of jobs) {
      const record = recordOf(values);
      const { id, owner, finishedAt, webhookAttempts } = record;
      const request = hasRequest ? await this.broker.redis.hgetBuffer(key("job", id), "request") : null;
      const stream = hasStreamed ? this.#pagesOf(owner, id) : [];
      try {
        for await (const piece of packJob({
          values,
          request,
          stream,
          longResult: this.broker.jobs.longResult(record),
        })) {
          end += piece.length;
          yield piece;
        }
      } catch (error) {
        // The job was erased meanwhile. The commit finds that too, and has the pack rewritten.
        if (errorCode(error) !== "job_not_found") throw error;
      }
      rows.push(id, Number(finishedAt), end, webhookAttempts.length);
    }
  }

  async *#pagesOf(owner: string, id: string): AsyncGenerator<ChunkPage> {
    for (let position = 0, hasMore = true; hasMore; ) {
      const page = await this.broker.jobs.readChunks(owner, id, position);
      yield page;
      position = page.position + page.chunks.length;
      hasMore = page.hasMore;
    }
  }

  async #rewrite(lease: Lease, [, pack, file, oldFile, slots]: TurnOf<"rewrite">, signal?: AbortSignal) {
    const { redis, storeReader } = this.broker;
    const runs: { start: number; end: number }[] = [];
    let keptBytes = 0;
    const ends = slots.map(([end, isKept], slot) => {
      const start = slots[slot - 1]?.[0] ?? 0;
      const last = runs.at(-1);
      if (!isKept) return keptBytes;
      if (last?.end === start) last.end = end;
      else runs.push({ start, end });
      keptBytes += end - start;
      return keptBytes;
    });
    async function* kept() {
      for (const run of runs) yield* storeReader.read({ store: lease.store, key: oldFile }, run);
    }
    try {
      await this.store.write(file, kept(), { signal });
    } catch (error) {
      if (!(error instanceof MissingFile)) throw error;
      return void (await scripts.commitChores(redis, lease, [`rewrite ${pack}`]));
    }
    if (!(await scripts.commitRewrite(redis, { ...lease, pack, file }, ends)))
      await this.#removeUnlessCommitted(pack, file);
  }

  async #erase(lease: Lease, files: string[]): Promise<void> {
    await this.store.remove(...files);
    const chores = files.map((file) => `erase ${file}`);
    await scripts.commitChores(this.broker.redis, lease, chores);
  }

  #warn(error: unknown): void {
    if (Date.now() < this.#warnedAt + WARNING_SPACING_MS) return;
    this.#warnedAt = Date.now();
    this.log.error(`Finished jobs stay in Redis for now. ${messageOf(error)}`);
  }
}
