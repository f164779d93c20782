// Keeps an engine full of rows, in the order given. The offline command and the workers both run rows here.

import type { InferenceRequest } from "../protocol/request.js";
import type { Outcome, Runner } from "../runner/runner.js";

/** Behind every job, whose priorities end at 10. */
const ROW_PRIORITY = 11;

export type RowRunner = Pick<Runner, "model" | "run">;

export interface Task {
  request: InferenceRequest;
  signal: AbortSignal;
  /** The row keeps its place in the engine's line until this ends, so unsaved rows count as in flight. */
  finish(outcome: Outcome): Promise<void> | void;
}

/** A prefix stays in the engine only while a live or waiting row has it, so some rows must always wait. */
export function rowsInFlight(slots: number): number {
  return Math.max(2 * slots, 8);
}

/** Asks for a task only when there is room for it. If a `finish` throws, it starts no more, and rethrows. */
export async function feed(runner: RowRunner, tasks: AsyncIterable<Task>): Promise<void> {
  const errors: unknown[] = [];
  let running = 0;
  let wake = () => {};
  const fewerThan = async (limit: number) => {
    while (running >= limit) {
      await new Promise<void>((resolve) => {
        wake = resolve;
      });
    }
  };
  try {
    for await (const { request, signal, finish } of tasks) {
      running++;
      runner
        .run(request, { signal, priority: ROW_PRIORITY })
        .then(finish)
        .catch((error) => errors.push(error))
        .finally(() => {
          running--;
          wake();
        });
      await fewerThan(rowsInFlight(runner.model.slots));
      if (errors.length > 0) break;
    }
  } finally {
    await fewerThan(1);
  }
  if (errors.length > 0) throw errors[0];
}
