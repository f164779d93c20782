// The command's own engine. Its device is tried, and its files are fetched and fingerprinted, once for all its uses.
import { openChildLink } from "../../addon/link-child.js";
import { trialRequest } from "../../batch/input/requests.js";
import { type EngineSetup, prepareEngine } from "../../engine/setup.js";
import type { EngineOptions } from "../../plan/options.js";
import { cannotSee } from "../../protocol/files.js";
import { LoadedModel } from "../../runner/loaded-model.js";
import { progressReporter } from "../../system/progress.js";
import type { Source } from "./input-scan.js";

/** The tokenizer, the template and the checks. It can run nothing. */
type Prompts = Omit<LoadedModel, "attempt">;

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

  async openWithoutWeights(): Promise<Prompts & AsyncDisposable> {
    const setup = await this.setup();
    const prompts = await LoadedModel.open(await openChildLink(), setup, "plan", { signal: this.signal });
    return Object.assign(prompts, { [Symbol.asyncDispose]: () => prompts.close() });
  }
}

/** Refuses at once what would fail every row. Returns the prompts of the run's questions about an empty text. */
export async function checkModel(prompts: Prompts, { settings, pages }: Source): Promise<Int32Array[]> {
  if (pages && !prompts.model.sees) throw cannotSee(prompts.model.name);
  const trial = trialRequest(settings);
  return trial ? prompts.promptTokens(trial) : [];
}
