// One PrefixScope for each hosted batch that this worker has run rows of. It lasts until the batch closes, because a quick
// worker can finish one group of rows before the next arrives, and would then compute their prefix again.
import type { RowStore } from "../hosted/row-store.js";
import type { Notices } from "../queue/notices.js";
import { PrefixScope } from "../runner/prefix-scope.js";

interface OpenScope {
  scope: PrefixScope;
  /** How many of the batch's groups are running here. */
  groups: number;
  endIfDone(): Promise<void>;
}

export class BatchScopes {
  readonly #open = new Map<string, OpenScope>();

  constructor(private readonly notices: Notices) {}

  /** For one group of the batch's rows. Dispose of the result once they have ended. */
  join(batchId: string, store: RowStore): { scope: PrefixScope } & Disposable {
    const open = this.#open.get(batchId) ?? this.#begin(batchId, store);
    open.groups++;
    return {
      scope: open.scope,
      [Symbol.dispose]() {
        if (--open.groups === 0) void open.endIfDone();
      },
    };
  }

  #begin(batchId: string, store: RowStore): OpenScope {
    const endIfDone = async () => {
      // Without Redis no more rows can come either.
      const isOpen = await store.isOpen().catch(() => false);
      if (isOpen || open.groups > 0 || this.#open.get(batchId) !== open) return;
      this.#open.delete(batchId);
      listening[Symbol.dispose]();
      open.scope[Symbol.dispose]();
    };
    const open = { scope: new PrefixScope(), groups: 0, endIfDone };
    const listening = this.notices.listen(store.closedTopic, endIfDone);
    this.#open.set(batchId, open);
    return open;
  }
}
