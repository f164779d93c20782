// One Series for each hosted batch that this worker has run rows of. It lasts until the batch closes, because a quick
// worker can finish one group of rows before the next arrives, and would then compute their prefix again.
import type { RowStore } from "../hosted/row-store.js";
import type { Notices } from "../queue/notices.js";
import { Series } from "../runner/series.js";

interface OpenSeries {
  series: Series;
  /** How many of the batch's groups are running here. */
  groups: number;
  endIfDone(): Promise<void>;
}

export class BatchSeries {
  readonly #open = new Map<string, OpenSeries>();

  constructor(private readonly notices: Notices) {}

  /** For one group of the batch's rows. Dispose of the result once they have ended. */
  join(batchId: string, store: RowStore): { series: Series } & Disposable {
    const open = this.#open.get(batchId) ?? this.#begin(batchId, store);
    open.groups++;
    return {
      series: open.series,
      [Symbol.dispose]() {
        if (--open.groups === 0) void open.endIfDone();
      },
    };
  }

  #begin(batchId: string, store: RowStore): OpenSeries {
    const endIfDone = async () => {
      // Without Redis no more rows can come either.
      const isOpen = await store.isOpen().catch(() => false);
      if (isOpen || open.groups > 0 || this.#open.get(batchId) !== open) return;
      this.#open.delete(batchId);
      unlisten();
      open.series[Symbol.dispose]();
    };
    const open = { series: new Series(), groups: 0, endIfDone };
    const unlisten = this.notices.listen(store.closedTopic, endIfDone);
    this.#open.set(batchId, open);
    return open;
  }
}
