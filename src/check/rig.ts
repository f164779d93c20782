// What every check is handed: generated models in a scratch folder, and engines on the device under test.
import { join } from "node:path";
import { openChildLink } from "../addon/link-child.js";
import { quantize } from "../engine/quantize.js";
import { Session } from "../engine/session.js";
import type { PlanOptions } from "../plan/options.js";
import type { Plan } from "../protocol/plan.js";
import { defaultThreads } from "../system/host.js";
import { type Recipe, writeAdapter, writeModel } from "./models/generate.js";
import { FULL_SIZES, SOFTWARE_SIZES } from "./sizes.js";

export interface Verdict {
  ok: boolean;
  /** What was measured, beside its limit. */
  detail: string;
}

export interface ModelFiles {
  model: string;
  adapter?: string;
}

export interface ModelOptions {
  withAdapter?: boolean;
  /** What llama.cpp's quantizer makes of the generated weights, such as Q4_K_M. */
  quant?: string;
}

export interface LoadedEngine {
  session: Session;
  plan: Plan;
}

export class Rig {
  readonly threads: number;
  sizes = FULL_SIZES;
  #models = 0;

  /** `options` are the user's. The caller removes `folder`. */
  constructor(
    private readonly folder: string,
    readonly options: PlanOptions,
  ) {
    this.threads = options.threads ?? defaultThreads();
  }

  /** Finds out what the device is, without running anything on it. */
  async chooseSizes(): Promise<void> {
    const session = await this.#open(await this.generate({}), this.sizes.comparison);
    const { devices } = await session.plan().finally(() => session.close());
    if (devices.some(({ description }) => description.startsWith("llvmpipe"))) this.sizes = SOFTWARE_SIZES;
  }

  async generate(recipe: Partial<Recipe>, { withAdapter, quant }: ModelOptions = {}): Promise<ModelFiles> {
    const model = join(this.folder, `${++this.#models}.gguf`);
    const generated = quant ? `${model}.source` : model;
    await writeModel(generated, { ...this.sizes.model, ...recipe });
    if (quant) await quantize(generated, model, quant);
    if (!withAdapter) return { model };
    const adapter = `${model}.adapter`;
    await writeAdapter(adapter, model);
    return { model, adapter };
  }

  /** Loads an engine in a process of its own, for as long as `use` runs. `shape` overrides the user's options. */
  async withEngine<T>(
    files: ModelFiles,
    shape: PlanOptions,
    use: (engine: LoadedEngine) => Promise<T>,
  ): Promise<T> {
    const session = await this.#open(files, shape);
    try {
      return await use({ session, plan: await session.load() });
    } finally {
      await session.close();
    }
  }

  async #open({ model, adapter }: ModelFiles, shape: PlanOptions): Promise<Session> {
    const files = { modelPath: model, adapterPaths: adapter ? [adapter] : [] };
    return Session.open(await openChildLink(), { ...this.options, ...shape, ...files });
  }
}
