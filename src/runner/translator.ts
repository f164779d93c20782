// Works out the engine jobs of a request for one model. It needs the tokenizer and a plan, but no weights.

import type { EngineJob } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import type { EngineSetup } from "../engine/setup.js";
import { type Capacity, engineJobsOf } from "../operations/engine-jobs.js";
import { Prompter } from "../prompt/prompter.js";
import { PlateauError } from "../protocol/errors.js";
import type { Plan } from "../protocol/plan.js";
import type { GenerationRequest } from "../protocol/request.js";
import { quote } from "../protocol/request-check.js";
import { type Structure, StructuredOutput } from "../tools/structured-output.js";
import type { ServedModel } from "./runner.js";

const DEFAULT_PRIORITY = 5;

export interface Translation {
  /** The name of the model or adapter that answers. */
  model: string;
  jobs: EngineJob[];
  newCallParser: Structure["newCallParser"];
}

export class Translator {
  readonly model: ServedModel;
  readonly #prompter: Prompter;
  readonly #structured: StructuredOutput;
  readonly #capacity: Capacity;

  constructor(
    readonly session: Session,
    setup: EngineSetup,
    readonly plan: Plan,
  ) {
    const { name, adapters, defaultMaxTokens, limits } = setup;
    const { slots, context } = plan;
    this.#prompter = new Prompter(session, setup, context);
    const { bosToken, eosToken, renderWithTools } = this.#prompter;
    this.model = { name, adapters, slots, context, defaultMaxTokens, bosToken, eosToken };
    this.#structured = new StructuredOutput(renderWithTools, session.vocabulary, limits);
    this.#capacity = { plan, defaultMaxTokens, encoderDecoder: session.facts.encoderDecoder };
  }

  /** Throws a PlateauError for whatever this model cannot do. */
  async translate(request: GenerationRequest, priority = DEFAULT_PRIORITY): Promise<Translation> {
    const { body } = request;
    const model = body.model ?? this.model.name;
    const adapter = this.#adapterNamed(model);
    this.#prompter.checkTokens(Object.keys(body.logit_bias ?? {}).map(Number), "logit_bias");
    const prompts = await this.#prompter.prompts(request);
    const { grammar, newCallParser } = this.#structured.structureOf(body);
    const jobs = engineJobsOf(request, prompts, this.#capacity, { adapter, grammar, priority });
    return { model, jobs, newCallParser };
  }

  async promptTokens(request: GenerationRequest): Promise<Int32Array[]> {
    return (await this.translate(request)).jobs.map((job) => job.prompt);
  }

  async tokenize(text: string, addSpecial: boolean): Promise<number[]> {
    return Array.from(await this.session.tokenize(this.#prompter.textParts(text), { addSpecial }));
  }

  async detokenize(tokens: number[]): Promise<string> {
    return this.session.detokenize(this.#prompter.checkTokens(tokens, "tokens"));
  }

  #adapterNamed(model: string): number | null {
    const { name, adapters } = this.model;
    if (model === name) return null;
    if (adapters.includes(model)) return adapters.indexOf(model);
    const message = `The model ${quote(model)} is not served here. Use ${[name, ...adapters].map(quote).join(" or ")}.`;
    throw new PlateauError(404, "model_not_found", message, "model");
  }
}
