// The source of hosted batches' rows. An entry names a group of rows, and is taken only when its owner's look-ahead has
// room for another row. So a few long rows never leave the engine idle, and the worker takes no group too early.
import { setMaxListeners } from "node:events";
import {
  type FinalOutcome,
  finishedResult,
  type ReadyRow,
  ROW_PRIORITY,
  rowsInFlight,
} from "../batch/row.js";
import { isRowGroupEntry, isRowGroupId, RowStore } from "../hosted/row-store.js";
import { messageOf } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import type { Handler } from "../queue/consumer/consumer.js";
import type { HeldEntry } from "../queue/consumer/held-entry.js";
import { internalQueue } from "../queue/keys.js";
import { Gate } from "../system/gate.js";
import { traceRow } from "../telemetry/spans.js";
import { BatchScopes } from "./batch-scopes.js";
import type { WorkerContext } from "./context.js";
import { cutoffsBeside, ITEM_BYTES } from "./look-ahead.js";
import { requeue, type Task, type TaskEnd, type WorkerModel } from "./task.js";

interface Group {
  unfinishedRows: number;
  /** The owner's look-ahead, counted in rows. All of the owner's groups share it. */
  inFlight: Gate;
}

export function rowSource(context: WorkerContext, model: WorkerModel, mostBytes: number): Handler {
  const { handler, redis, notices, log } = context;
  const lookAhead = { items: rowsInFlight(model.runner.model.slots), bytes: mostBytes };
  const batchScopes = new BatchScopes(notices);
  const groups = new Map<HeldEntry, Group>();

  /** After an error, no further row of the group starts, and the queue is left to other workers for a moment. */
  async function runRows(held: HeldEntry, batchId: string, tasks: Task[]): Promise<TaskEnd[]> {
    const { consumer, owner, signal } = held;
    const inFlight =
      [...groups].find(([other]) => other.owner === owner)?.[1].inFlight ?? new Gate(lookAhead.items);
    const group = { unfinishedRows: tasks.length, inFlight };
    groups.set(held, group);
    held.start();
    let hasFailed = false;
    const onError = (error: unknown) => {
      if (!hasFailed) log.warn({ batch: batchId }, `Batch rows are held up: ${messageOf(error)}`);
      hasFailed = true;
      consumer.pause();
    };
    const runInTurn = async (task: Task) => {
      const run = async () =>
        consumer.draining || hasFailed ? undefined : handler.handle(task).catch(onError);
      const end = await inFlight.pass(1, run, signal);
      group.unfinishedRows--;
      consumer.wake();
      return end || "interrupted";
    };
    return Promise.all(tasks.map(runInTurn));
  }

  async function runGroup(held: HeldEntry): Promise<void> {
    const { data } = held.entry;
    if (!isRowGroupEntry(data)) throw new Error("It does not name a batch and its rows.");
    const { batch: batchId, trace } = data;
    const store = new RowStore(redis, batchId);
    const stopIfClosed = () =>
      store.isOpen().then(
        (open) => open || held.stop(),
        () => {},
      );
    setMaxListeners(0, held.signal);
    using _listening = notices.listen(store.closedTopic, stopIfClosed);
    try {
      const { rows, last } = await store.unfinished(data.rows);
      held.bytes += rows.reduce((sum, row) => sum + ITEM_BYTES + stringifyJson(row).length, 0);
      using joined = batchScopes.join(batchId, store);
      joined.scope.lastRequest = last?.request;
      const taskOf = (row: ReadyRow): Task => ({
        held,
        name: String(row.index),
        model,
        read: () => row.request,
        options: { priority: ROW_PRIORITY, prefixScope: joined.scope },
        sink: {
          async store(outcome, ran) {
            await store.finish(row.index, finishedResult(row, outcome as FinalOutcome));
            traceRow({ ...ran, line: row.line, outcome, batchId, trace });
            return true;
          },
        },
      });
      const ends = await runRows(held, batchId, rows.map(taskOf));
      if (ends.every((end) => end === "finished")) await held.complete();
      else await requeue(held, ends.includes("declined") ? "declined" : "interrupted");
    } finally {
      groups.delete(held);
    }
  }

  return {
    queue: internalQueue("chunks", model.runner.model.name),
    isOwnId: isRowGroupId,
    roomBeside(held) {
      // A group's size is not known until its rows have been read.
      if (held.some(({ waiting }) => waiting)) return undefined;
      return cutoffsBeside(held, lookAhead, (each) => groups.get(each)?.unfinishedRows ?? 0);
    },
    process: runGroup,
  };
}
