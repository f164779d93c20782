// The command's own engine. Its device is tried, and its files are fetched and fingerprinted, once for all its uses.
import { openChildLink } from "../../addon/link-child.js";
import { type EngineSetup, prepareEngine } from "../../engine/setup.js";
import type { EngineOptions } from "../../plan/options.js";
import { LoadedModel } from "../../runner/loaded-model.js";
import { progressReporter } from "../../system/progress.js";

export class LocalEngine {
  #setup: Promise<EngineSetup> | undefined;

  constructor(
    readonly options: EngineOptions,
    private readonly signal: AbortSignal,
  ) {}

  setup(): Promise<EngineSetup> {
    this.#setup ??= prepareEngine(this.options, { signal: this.signal, onProgress: progressReporter() });
    return this.#setup;
  }

  /** The tokenizer, the template and the checks. It can run nothing. */
  async openWithoutWeights(): Promise<Omit<LoadedModel, "attempt">> {
    const setup = await this.setup();
    return LoadedModel.open(await openChildLink(), setup, "plan", { signal: this.signal });
  }
}
