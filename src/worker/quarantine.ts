// The rule for poison: a job or batch row that kills workers must fail, and those that were held beside it must not.
// After two lost workers an item is a suspect, and runs with nothing beside it. Only a loss then counts against it.
import { PlateauError } from "../protocol/errors.js";
import type { HeldEntry } from "../queue/held-entry.js";
import { EngineLock } from "../runner/engine-lock.js";

/** One loss is an ordinary crash, after which all of a worker's items should run side by side again. */
const LOSSES_TO_SUSPECT = 2;
const MOST_LOSSES_ALONE = 3;

const WORKER_LOST = new PlateauError(
  500,
  "worker_lost",
  `${LOSSES_TO_SUSPECT + MOST_LOSSES_ALONE} workers died or stalled while they held this request, ` +
    `${MOST_LOSSES_ALONE} of them while it ran alone. It was not tried again.`,
);

export class Quarantine {
  readonly #lock = new EngineLock();

  /**
   * `work` parses, runs and stores one item of the entry. Given a verdict, it stores that instead.
   * It is called also if the entry is stopped while it waits for its turn, to record the stop.
   */
  async run(held: HeldEntry, item: string, work: (verdict?: PlateauError) => Promise<void>): Promise<void> {
    const suspect = held.lostWorkers >= LOSSES_TO_SUSPECT;
    const inTurn = async () => {
      const guilty = suspect && (await held.startAlone(item)) >= MOST_LOSSES_ALONE;
      await work(guilty ? WORKER_LOST : undefined);
      return true;
    };
    if (!(await this.#lock.take(suspect ? "exclusive" : "shared", inTurn, held.signal))) await work();
  }
}
