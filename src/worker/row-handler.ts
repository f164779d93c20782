// Runs a hosted batch's rows. An entry names a group of them, and is taken only when the engine has room for another
// row. So a few long rows never leave the engine idle, and the worker holds none that another could run.

import { setMaxListeners } from "node:events";
import { finishedResult, type ReadyRow, reject, rejectedResult } from "../batch/row.js";
import { rowsInFlight, runRow } from "../batch/run-row.js";
import { isRowGroupEntry, isRowGroupId, RowStore } from "../hosted/row-store.js";
import { messageOf, type PlateauError } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import type { Handler } from "../queue/consumer.js";
import type { HeldEntry } from "../queue/held-entry.js";
import { internalQueue } from "../queue/keys.js";
import { ReplyHold } from "../runner/reply-hold.js";
import { Gate } from "../system/gate.js";
import type { WorkerContext } from "./context.js";
import { FOR_ANOTHER_WORKER } from "./peers.js";

const MOST_HELD_BYTES = 8 * 2 ** 20;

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
  const inFlight = new Gate(rowsInFlight(runner.model.slots));
  /** Rows of the held groups that are in flight, or wait at the gate. */
  let rowsHeld = 0;

  async function runGroup(held: HeldEntry): Promise<void> {
    const { entry, signal, consumer } = held;
    if (!isRowGroupEntry(entry.data)) throw new Error("It does not name a batch and its rows.");
    const { batch: batchId, trace } = entry.data;
    const store = new RowStore(redis, batchId);
    let saved = 0;
    let forAnotherWorker = false;
    let fault: string | undefined;

    async function runAndSave(row: ReadyRow, verdict?: PlateauError): Promise<void> {
      if (consumer.draining || fault) return;
      if (verdict) {
        await store.finish(row.index, rejectedResult(reject(row, verdict)));
        saved++;
        return;
      }
      using hold = new ReplyHold();
      const outcome = await runRow(peers.runnerFor(held, String(row.index)), row, signal, {
        batchId,
        trace,
        hold,
      });
      if (!outcome) return;
      await store.finish(row.index, finishedResult(row, outcome));
      meter.record(outcome);
      saved++;
    }

    async function runInTurn(row: ReadyRow): Promise<void> {
      rowsHeld++;
      const run = () => quarantine.run(held, String(row.index), (verdict) => runAndSave(row, verdict));
      await inFlight.pass(1, run, signal).catch((error) => {
        if (error === FOR_ANOTHER_WORKER) {
          forAnotherWorker = true;
          return;
        }
        fault = messageOf(error);
        consumer.pause();
      });
      rowsHeld--;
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
      const rows = await store.unfinished(entry.data.rows);
      const running = rows.map(runInTurn);
      held.bytes += rows.reduce((sum, row) => sum + stringifyJson(row).length, 0);
      held.start();
      await Promise.all(running);
      if (fault) log.warn({ batch: batchId }, `Batch rows are held up: ${fault}`);
      if (saved === rows.length) await held.complete();
      else await (forAnotherWorker ? held.postpone() : held.handBack());
    } finally {
      unlisten();
    }
  }

  return {
    queue: internalQueue("chunks", runner.model.name),
    isOwnId: isRowGroupId,
    hasRoom: ({ waiting, bytes }) =>
      waiting === 0 && bytes < MOST_HELD_BYTES / modelCount && rowsHeld < inFlight.capacity,
    process: runGroup,
  };
}
