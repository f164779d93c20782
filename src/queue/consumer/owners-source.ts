// Takes entries from all owners' queues of one model. This is where owners take turns: in each round, every owner with
// a wanted entry gives one, or a few if jobs have piled up. There is one blocking connection and one timer, however many
// owners there are.
import { setTimeout as sleep } from "node:timers/promises";
import type { RedisQueueBackend } from "bullmq";
import type { Redis } from "ioredis";
import { DEFAULT_OWNER } from "../../protocol/job.js";
import { Directory, type WaitingOwners } from "../directory.js";
import { ownerQueueName, PREFIX, type QueueAddress } from "../keys.js";
import { sendInOrder } from "../script.js";
import { type Cutoffs, type Entry, EntrySource, entriesAmong, isWanted, type Taker } from "./entry-source.js";

/** An idle worker looks at the directory this often, in case a wake-up was lost or another worker has died. */
const IDLE_MS = 5000;
/** How often a worker looks again at an entry that it has left to another. */
const RESERVED_POLL_MS = 5;
/**
 * An entry that has waited this long shows that no worker is idle. A turn then takes several entries in one trip, so
 * that they share the writes to each socket, Redis's sync of its file, and the engine's step.
 */
const BACKLOG_MS = 50;

export class OwnersSource extends EntrySource {
  readonly #directory: Directory;
  /** The owners who have not had their turn in this round. */
  #round: WaitingOwners = new Map();
  /** Which entries the last round left in Redis. "reserved": only those that are meant for another worker. */
  #left: "some" | "reserved" | "none" = "some";
  /** The owners of the entries that have ended since the last check. Their queues may be empty now. */
  readonly #ended = new Set<string>();
  #nextCheckAt = 0;
  /** Whether the last entry taken had waited for BACKLOG_MS, and others have been waiting ever since. */
  #hasBacklog = false;

  constructor(
    redis: Redis,
    queue: QueueAddress,
    private readonly lockMs: number,
  ) {
    super(redis, queue, lockMs);
    this.#directory = new Directory(redis, queue.name);
  }

  override async next(token: string, cutoffs: Cutoffs, taker?: Taker): Promise<Entry[]> {
    // An owner with a cutoff is judged only by a fresh reading, or the worker would take more than its look-ahead.
    const hasRoom = (owner: string) => !cutoffs.has(owner);
    const entries = await this.#takeInTurn(token, taker, hasRoom);
    if (entries) return entries;
    if (this.#round.size === 0) this.#hasBacklog = false;
    if (this.#left === "reserved") await sleep(RESERVED_POLL_MS);
    const wasWoken = this.#left === "none" && cutoffs.size === 0 && (await this.#waitForWakeUp());
    // BullMQ's own producers wake a worker too, and do not know of the directory.
    this.#round = await (wasWoken
      ? this.#directory.update(DEFAULT_OWNER, this.lockMs, "owners")
      : this.#directory.waitingOwners());
    this.#left = "none";
    const isSooner = (owner: string, priority: number) =>
      !hasRoom(owner) && isWanted(cutoffs, owner, priority);
    return (
      (await this.#takeInTurn(token, taker, isSooner)) ??
      (await this.#takeInTurn(token, taker, hasRoom)) ??
      []
    );
  }

  override async recoverStalled(): Promise<void> {
    const ended = [...this.#ended];
    this.#ended.clear();
    if (ended.length === 0 && Date.now() < this.#nextCheckAt) return;
    if (ended.length === 0 && (await this.#directory.isEmpty())) {
      this.#nextCheckAt = Date.now() + IDLE_MS;
      return;
    }
    for (const owner of await this.#directory.check(ended)) {
      await this.#queueOf(owner).recoverStalled();
      await this.#directory.announce(owner);
    }
  }

  override async afterReturn({ owner }: Entry, delayMs: number): Promise<void> {
    const announce = () => this.#directory.announce(owner);
    await announce();
    if (delayMs === 0) return;
    // Node may run a timer a millisecond early by the clock.
    setTimeout(() => announce().catch((error) => this.emit("error", error)), delayMs + 1).unref();
  }

  override async afterEnd({ owner }: Entry): Promise<void> {
    this.#ended.add(owner);
  }

  async #takeInTurn(
    token: string,
    taker: Taker | undefined,
    wants: (owner: string, priority: number) => boolean,
  ) {
    for (const [owner, priority] of this.#round) {
      if (this.closing) break;
      if (!wants(owner, priority)) continue;
      this.#round.delete(owner);
      if (!(await this.#directory.mayTakeNext(owner, priority, taker?.keeper()))) {
        this.#left = "reserved";
        continue;
      }
      this.#nextCheckAt = 0;
      const endsRound = this.#round.size === 0;
      const queue = this.#queueOf(owner);
      const length = this.#hasBacklog && taker ? Math.max(1, taker.roomFor(owner)) : 1;
      const [jobs, waiting] = await sendInOrder(
        () => Promise.all(Array.from({ length }, () => queue.getNextJob(token, { block: false }))),
        // A failure here must not drop an entry that has been locked. The next look at the queue makes up for it.
        () =>
          this.#directory
            .update(owner, this.lockMs, endsRound ? "owners" : "nothing")
            .catch(() => this.#round),
      );
      const entries = entriesAmong(jobs);
      this.#hasBacklog = Date.now() - (jobs.at(-1)?.timestamp ?? Infinity) > BACKLOG_MS;
      if (entries.length === 0) continue;
      if (endsRound) this.#round = waiting;
      this.#left = this.#round.size === 0 ? "none" : "some";
      return entries.map((entry) => Object.assign(entry, { owner }));
    }
    return undefined;
  }

  async #waitForWakeUp(): Promise<boolean> {
    try {
      return (await this.backend.waitForJob(IDLE_MS / 1000)) !== null;
    } catch (error) {
      if (this.closing) return false;
      await this.backend.reconnectBlocking();
      throw error;
    }
  }

  /** It shares this source's connections, so it needs no closing. */
  #queueOf(owner: string): EntrySource {
    const queue = { prefix: PREFIX, name: ownerQueueName(this.name, owner) };
    const backendOf = (name: string) => this.backend.forQueue(name) as RedisQueueBackend;
    return new EntrySource(this.redis, queue, this.lockMs, backendOf);
  }
}
