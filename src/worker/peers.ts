// The other workers of this model. They may have other sizes or adapters, so a request that this one cannot run is
// left for one that may, and fails only when every larger worker has refused it too.
import type { Logger } from "pino";
import type { InferenceRequest } from "../protocol/request.js";
import type { Broker } from "../queue/broker.js";
import type { HeldEntry } from "../queue/consumer/held-entry.js";
import type { Runner, ServedModel } from "../runner/runner.js";
import { fingerprintsByName } from "../telemetry/fleet.js";

/** A worker that restarts is waited for. This counts heartbeats, so that an outage of Redis forgets nobody. */
const REMEMBERED_BEATS = 60;

/** The size that each refusal blames. */
const SIZES: Record<string, "context" | "kvTokens" | "slots" | "sees"> = {
  context_length_exceeded: "context",
  kv_pool_exceeded: "kvTokens",
  slots_exceeded: "slots",
  model_cannot_see: "sees",
};

const shapeOf = ({ context, kvTokens, slots, adapters, sees }: ServedModel) =>
  JSON.stringify([context, kvTokens, slots, adapters, sees]);

export class Peers {
  readonly #byShape = new Map<string, { model: ServedModel; seenAt: number }>();
  #beats = 0;
  #warning = "";

  constructor(
    private readonly runner: Runner,
    private readonly broker: Pick<Broker, "models" | "workers">,
    private readonly log: Logger,
  ) {}

  /** `offers` are those of all models, as the heartbeat read them. */
  beat(offers: ServedModel[]): void {
    this.#beats++;
    this.#warnOfMixedWeights(this.#remember(offers));
    for (const [shape, { seenAt }] of this.#byShape) {
      if (this.#beats - seenAt > REMEMBERED_BEATS) this.#byShape.delete(shape);
    }
  }

  /** Whether this worker's refusal, with the error `code`, is not final. */
  async anotherMayRun(
    held: HeldEntry,
    item: string,
    { body }: InferenceRequest,
    code: string,
  ): Promise<boolean> {
    const own = this.runner.model;
    const name = body.model ?? own.name;
    if (code === "engine_unavailable" || code === "store_unavailable") return true;
    if (code === "model_not_found") return this.#isKnownAdapter(name);
    const size = SIZES[code];
    if (!size) return false;
    this.#remember(await this.broker.workers.offers());
    const hopeful = [...this.#byShape]
      .filter(([, { model }]) => name === model.name || model.adapters.includes(name))
      .filter(([, { model }]) => Number(model[size]) > Number(own[size]))
      .map(([shape]) => shape);
    if (hopeful.length === 0) return false;
    const refusedBy = await held.noteRefusal(item, shapeOf(own));
    return hopeful.some((shape) => !refusedBy.includes(shape));
  }

  /** A request for an adapter that the API would accept waits, as any job does while no worker is up. */
  async #isKnownAdapter(adapter: string): Promise<boolean> {
    const registered = (await this.broker.models.list()).filter(
      ({ name }) => name === this.runner.model.name,
    );
    const remembered = [...this.#byShape.values()].map(({ model }) => model);
    return [...registered, ...remembered].some(({ adapters }) => adapters.includes(adapter));
  }

  #remember(all: ServedModel[]): ServedModel[] {
    const offers = all.filter(({ name }) => name === this.runner.model.name);
    for (const model of offers) this.#byShape.set(shapeOf(model), { model, seenAt: this.#beats });
    return offers;
  }

  #warnOfMixedWeights(offers: ServedModel[]): void {
    const mixed = [...fingerprintsByName(offers)].filter(([, fingerprints]) => fingerprints.length > 1);
    const warning = mixed.map(([name, fingerprints]) => `${name} (${fingerprints.join(", ")})`).join(" and ");
    if (warning && warning !== this.#warning) {
      this.log.warn(
        `Workers serve different weights as ${warning}. Each reply's system_fingerprint says which answered.`,
      );
    }
    this.#warning = warning;
  }
}
