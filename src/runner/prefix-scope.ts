// Keeps a prefix between requests that are sorted by prompt and sent a few at a time, as a batch's rows are.
// Without a scope, a quick engine could finish all that it has, and drop the prefix before the next row arrives.
import type { EngineJob } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import type { InferenceRequest } from "../protocol/request.js";
import { commonPrefixLength } from "../system/common-prefix.js";

let lastId = 0;

export class PrefixScope implements Disposable {
  /** The request that sorts last, if it is known. */
  lastRequest: InferenceRequest | undefined;
  readonly #id = ++lastId;
  #lastPrompts: Promise<Int32Array[]> | undefined;
  #session: Session | undefined;

  /** For jobs that go to `session`. After a restart that is a new session, and the old one holds nothing. */
  add(jobs: EngineJob[], session: Session): void {
    this.#session = session;
    for (const job of jobs) job.scope = this.#id;
  }

  /**
   * A hybrid model can share a prefix only where it has saved a state, so it must know of a fork before it passes it.
   * Whatever a prompt has in common with the last request's, the requests that sort between them have too.
   */
  async foreseeForks(
    jobs: EngineJob[],
    promptsOf: (request: InferenceRequest) => Promise<Int32Array[]>,
  ): Promise<void> {
    if (!this.lastRequest) return;
    // If the last request cannot run, it fails in its own turn.
    this.#lastPrompts ??= promptsOf(this.lastRequest).catch(() => []);
    const [lastPrompt = []] = await this.#lastPrompts;
    for (const job of jobs) job.fork = commonPrefixLength(job.prompt, lastPrompt);
  }

  /** Gives up what the engine keeps for the next request. Call it only once the scope's requests have ended. */
  [Symbol.dispose](): void {
    this.#session?.endScope(this.#id);
  }
}
