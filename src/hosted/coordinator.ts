// Runs the batches whose leases this replica has, and takes those of a replica that has gone silent.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { errorCode, messageOf } from "../protocol/errors.js";
import { key } from "../queue/keys.js";
import { asOutage } from "../queue/outage.js";
import { Gate } from "../system/gate.js";
import type { BatchRecord } from "./batch-record.js";
import { BatchRun } from "./batch-run.js";
import type { BatchFlags, HostedContext } from "./context.js";
import { type Lease, release, renewAndTake } from "./lease.js";

/** The notice that a batch has been cancelled, or that its lease is free. */
export const BATCHES_TOPIC = "batches";

const RENEWALS_IN_A_LEASE = 5;
const LONGEST_RENEWAL_SPACING_MS = 2000;
const REPORT_SPACING_MS = 600_000;

/** Whether the holder ran on this host and has ended. A container's new process may have the id of its last one. */
function hasEnded(holder: string): boolean {
  const [pid, host] = holder.split(" ");
  if (host !== hostname()) return false;
  try {
    return Number(pid) === process.pid || !process.kill(Number(pid), 0);
  } catch (error) {
    return errorCode(error) === "ESRCH";
  }
}

export class Coordinator {
  readonly #runs = new Map<string, BatchRun>();
  readonly #validations = new Gate(1);
  readonly #turns = new Gate(1);
  readonly #closed = new AbortController();
  readonly #spacingMs: number;
  #reported = { fault: "", at: 0 };

  constructor(
    private readonly context: HostedContext,
    private readonly flags: BatchFlags,
  ) {
    this.#spacingMs = Math.min(LONGEST_RENEWAL_SPACING_MS, flags.batchLease / RENEWALS_IN_A_LEASE);
  }

  /** Resolves after `close`. */
  async run(): Promise<void> {
    const { signal } = this.#closed;
    using watch = this.context.notices.watch(BATCHES_TOPIC);
    await this.#inTurn(() => this.#releaseEndedHolders());
    while (!signal.aborted) {
      await this.renew();
      await watch.changed(this.#spacingMs, signal);
    }
  }

  /** Renews this replica's leases now, and starts the batches that no replica runs. It never throws. */
  renew(): Promise<void> {
    return this.#inTurn(() => this.#renew());
  }

  async close(): Promise<void> {
    this.#closed.abort();
    const stop = async (run: BatchRun) => {
      run.stop();
      await this.#release(run.context.lease);
      await run.ended;
    };
    await Promise.allSettled([...this.#runs.values()].map(stop));
  }

  async #inTurn(action: () => Promise<void>): Promise<void> {
    await this.#turns.pass(1, action, this.#closed.signal).catch((error) => {
      if (!asOutage(error)) this.#report(`Batches cannot be run here: ${messageOf(error)}`);
    });
  }

  /** A restart after a crash need not wait out the leases of the process that it replaces. */
  async #releaseEndedHolders(): Promise<void> {
    const holders = await this.context.redis.hgetall(key("catalog", "holders"));
    for (const [batch, holder] of Object.entries(holders))
      if (hasEnded(holder)) await this.#release({ batch, holder });
  }

  async #renew(): Promise<void> {
    const { catalog, batches } = this.context;
    const forMs = this.flags.batchLease;
    const runs = [...this.#runs.values()];
    const held = runs.flatMap(({ context: { lease }, offersLease }) => {
      return [lease.batch, lease.holder, String(offersLease ? 0 : forMs)];
    });
    const holder = `${process.pid} ${hostname()} ${randomUUID()}`;
    const [states, taken] = await catalog.run(renewAndTake, { holder, forMs }, held);
    for (const [at, run] of runs.entries()) {
      if (states[at] === "lost") run.stop();
      else if (states[at] === "cancelling") run.cancel();
    }
    for (const batch of taken) {
      const record = await batches.read(batch);
      if (this.#closed.signal.aborted) await this.#release({ batch, holder });
      else if (record) this.#begin({ batch, holder }, record);
    }
  }

  #begin(lease: Lease, record: BatchRecord): void {
    const context = {
      ...this.context,
      lease,
      validations: this.#validations,
      maxRows: this.flags.maxBatchRows,
      offerMs: 3 * this.#spacingMs,
      report: (fault: string) => this.#report(`The batch is held up: ${fault}`, lease.batch),
    };
    const run = new BatchRun(context, record);
    this.#runs.set(lease.batch, run);
    void run.ended.then(() => this.#runs.delete(lease.batch));
  }

  #release(lease: Lease): Promise<unknown> {
    return release(this.context.redis, { ...lease, topic: BATCHES_TOPIC });
  }

  /** A fault that goes on, or that holds up many batches, is logged once in ten minutes. */
  #report(fault: string, batch?: string): void {
    if (fault === this.#reported.fault && Date.now() < this.#reported.at + REPORT_SPACING_MS) return;
    this.#reported = { fault, at: Date.now() };
    this.context.log.warn({ batch }, fault);
  }
}
