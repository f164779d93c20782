// A model's tokenizer, template and checks without its weights: all that a dry run needs.

import { openChildLink } from "../addon/link-child.js";
import { type OpenOptions, prepareEngine } from "../engine/setup.js";
import type { EngineOptions } from "../plan/options.js";
import type { Plan } from "../protocol/plan.js";
import { WARNINGS_TO_STDERR } from "./engine-log.js";
import { openTranslator } from "./engine-open.js";
import type { Runner } from "./runner.js";

export interface Prompts extends Pick<Runner, "model" | "promptTokens" | "close"> {
  /** On paper. The rehearsal may still shrink the pool. */
  plan: Plan;
}

export async function openPrompts(options: EngineOptions, open: OpenOptions = {}): Promise<Prompts> {
  const setup = await prepareEngine(options, open);
  const link = await openChildLink();
  const translator = await openTranslator(link, setup, "plan", { log: WARNINGS_TO_STDERR, ...open });
  return {
    model: translator.model,
    plan: translator.plan,
    promptTokens: (request) => translator.promptTokens(request),
    close: () => link.close(),
  };
}
