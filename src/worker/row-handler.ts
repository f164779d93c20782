// Runs a hosted batch's rows. An entry names a group of them, and is taken only when the engine has room for another
// row of its owner. So a few long rows never leave the engine idle, and the worker holds none that another could run.

import { setMaxListeners } from "node:events";
import { finishedResult, type ReadyRow, reject, rejectedResult } from "../batch/row.js";
import { rowsInFlight, runRow } from "../batch/run-row.js";
import { isRowGroupEntry, isRowGroupId, RowStore } from "../hosted/row-store.js";
import { messageOf, type PlateauError } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import type { Handler } from "../queue/consumer.js";
import type { HeldEntry } from "../queue/held-entry.js";
import { internalQueue } from "../queue/keys.js";
import type { PrefixScope } from "../runner/prefix-scope.js";
import { ReplyHold } from "../runner/reply-hold.js";
import { Gate } from "../system/gate.js";
import { BatchScopes } from "./batch-scopes.js";
import type { WorkerContext } from "./context.js";
import { cutoffsBeside, ITEM_BYTES } from "./look-ahead.js";
import { FOR_ANOTHER_WORKER } from "./peers.js";

const MOST_HELD_BYTES = 8 * 2 ** 20;

interface Group {
  /** Those that have not ended. */
  rows: number;
  /** Shared with its owner's other groups. */
  inFlight: Gate;
  prefixScope: PrefixScope;
}

export function rowHandler({
  runner,
  peers,
  quarantine,
  redis,
  notices,
  meter,
  log,
  modelCount,
}: WorkerContext): Handler {
  const lookAhead = { items: rowsInFlight(runner.model.slots), bytes: MOST_HELD_BYTES / modelCount };
  const batchScopes = new BatchScopes(notices);
  const groups = new Map<HeldEntry, Group>();
  const groupOf = (owner: string) => [...groups].find(([held]) => held.owner === owner)?.[1];

  function open(held: HeldEntry, rows: number, prefixScope: PrefixScope): Group {
    const inFlight = groupOf(held.owner)?.inFlight ?? new Gate(lookAhead.items);
    const group = { rows, inFlight, prefixScope };
    groups.set(held, group);
    return group;
  }

  async function runGroup(held: HeldEntry): Promise<void> {
    const { entry, signal, consumer } = held;
    if (!isRowGroupEntry(entry.data)) throw new Error("It does not name a batch and its rows.");
    const { batch: batchId, trace } = entry.data;
    const store = new RowStore(redis, batchId);
    let saved = 0;
    let forAnotherWorker = false;
    let fault: string | undefined;

    async function runAndSave(row: ReadyRow, { prefixScope }: Group, verdict?: PlateauError): Promise<void> {
      if (consumer.draining || fault) return;
      if (verdict) {
        await store.finish(row.index, rejectedResult(reject(row, verdict)));
        saved++;
        return;
      }
      using hold = new ReplyHold();
      const outcome = await runRow(peers.runnerFor(held, String(row.index)), row, signal, {
        batchId,
        owner: held.owner,
        trace,
        prefixScope,
        hold,
      });
      if (!outcome) return;
      await store.finish(row.index, finishedResult(row, outcome));
      meter.record(outcome, row.request);
      saved++;
    }

    async function runInTurn(row: ReadyRow, group: Group): Promise<void> {
      const run = () => quarantine.run(held, String(row.index), (verdict) => runAndSave(row, group, verdict));
      await group.inFlight.pass(1, run, signal).catch((error) => {
        if (error === FOR_ANOTHER_WORKER) {
          forAnotherWorker = true;
          return;
        }
        fault = messageOf(error);
        consumer.pause();
      });
      group.rows--;
      consumer.wake();
    }

    setMaxListeners(0, signal);
    const stopIfClosed = () =>
      store.isOpen().then(
        (open) => open || held.stop(),
        () => {},
      );
    const unlisten = notices.listen(store.closedTopic, stopIfClosed);
    try {
      const { owner, rows, last } = await store.unfinished(entry.data.rows);
      held.owner = owner;
      using joined = batchScopes.join(batchId, store);
      joined.scope.lastRequest = last?.request;
      const group = open(held, rows.length, joined.scope);
      const running = rows.map((row) => runInTurn(row, group));
      held.bytes += rows.reduce((sum, row) => sum + ITEM_BYTES + stringifyJson(row).length, 0);
      held.start();
      await Promise.all(running);
      if (fault) log.warn({ batch: batchId }, `Batch rows are held up: ${fault}`);
      if (saved === rows.length) await held.complete();
      else await (forAnotherWorker ? held.postpone() : held.handBack());
    } finally {
      groups.delete(held);
      unlisten();
    }
  }

  return {
    queue: internalQueue("chunks", runner.model.name),
    isOwnId: isRowGroupId,
    roomBeside(held) {
      // A group's owner and size are not known until its rows have been read.
      if (held.some(({ waiting }) => waiting)) return undefined;
      return cutoffsBeside(held, lookAhead, (each) => groups.get(each)?.rows ?? 0);
    },
    process: runGroup,
  };
}
