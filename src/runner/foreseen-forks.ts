// A hybrid model can share a prefix only where it has saved a state, so it must know of a fork before it passes it.
// A series is sorted, so whatever a request has in common with the last one, all those between them have too.
import type { EngineJob } from "../addon/wire.js";
import type { InferenceRequest } from "../protocol/request.js";
import { commonPrefixLength } from "../system/common-prefix.js";

export class ForeseenForks {
  readonly #prompts = new WeakMap<InferenceRequest, Promise<Int32Array[]>>();

  constructor(private readonly promptsOf: (request: InferenceRequest) => Promise<Int32Array[]>) {}

  /** Tells each job where its prompt parts from that of the series' last request. */
  async mark(jobs: EngineJob[], last: InferenceRequest): Promise<void> {
    // If the last request cannot run, it fails in its own turn.
    const prompts = this.#prompts.get(last) ?? this.promptsOf(last).catch(() => []);
    this.#prompts.set(last, prompts);
    const [lastPrompt = []] = await prompts;
    for (const job of jobs) job.fork = commonPrefixLength(job.prompt, lastPrompt);
  }
}
