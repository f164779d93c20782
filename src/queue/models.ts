// The models that workers have served. They stay registered, so that jobs can wait while no worker is up.
import type { Redis } from "ioredis";
import { badRequest, PlateauError } from "../protocol/errors.js";
import type { ServedModel } from "../runner/runner.js";
import { fingerprintsByName } from "../telemetry/fleet.js";
import { checkVersion, FORMAT_VERSION, key } from "./keys.js";
import { defineScript } from "./redis.js";
import { Workers } from "./workers.js";

export interface RegisteredModel extends Omit<ServedModel, "fingerprints" | "kvTokens"> {
  registeredAt: number;
  /** Of the weights that workers serve now, by the name of the model or adapter. */
  liveFingerprints: Map<string, string[]>;
}

const FRESH_MS = 1000;
/** An adapter outlives its last worker by this long, so that a restart or an outage refuses no request for it. */
const ADAPTER_KEPT_MS = 60_000;

/** A script, as only those may write at maxmemory. */
const register = defineScript(`redis.call(args.command, key("models"), args.name, args.record)`);

function find(models: RegisteredModel[], name: string | undefined): RegisteredModel | undefined {
  if (name === undefined) return models.length === 1 ? models[0] : undefined;
  return models.find((model) => model.name === name) ?? models.find((model) => model.adapters.includes(name));
}

/** The record is of the last worker to start. While workers are up, the sizes are the largest of theirs. */
function withOffers(record: RegisteredModel, allOffers: ServedModel[]): RegisteredModel {
  const offers = allOffers.filter(({ name }) => name === record.name);
  const liveFingerprints = fingerprintsByName(offers);
  if (offers.length === 0) return { ...record, liveFingerprints };
  const largest = (size: "context" | "slots" | "defaultMaxTokens") =>
    Math.max(...offers.map((offer) => offer[size]));
  return {
    ...record,
    liveFingerprints,
    context: largest("context"),
    slots: largest("slots"),
    defaultMaxTokens: largest("defaultMaxTokens"),
  };
}

function recordOf(model: ServedModel): string {
  return JSON.stringify({ v: FORMAT_VERSION, ...model, registeredAt: Date.now() });
}

export class Models {
  #known: RegisteredModel[] = [];
  #readAt = 0;
  #seenAdapters: { model: string; adapter: string; at: number }[] = [];

  constructor(private readonly redis: Redis) {}

  async register(model: ServedModel): Promise<void> {
    await register(this.redis, { command: "HSET", name: model.name, record: recordOf(model) });
  }

  /** For a Redis that has lost its data while the model's worker lived on. */
  async registerIfMissing(model: ServedModel): Promise<void> {
    await register(this.redis, { command: "HSETNX", name: model.name, record: recordOf(model) });
  }

  async forgetAllBut(name: string): Promise<void> {
    const others = (await this.redis.hkeys(key("models"))).filter((other) => other !== name);
    if (others.length > 0) await this.redis.hdel(key("models"), ...others);
    await this.list();
  }

  async list(): Promise<RegisteredModel[]> {
    const [records, offers] = await Promise.all([
      this.redis.hvals(key("models")),
      new Workers(this.redis).offers(),
    ]);
    this.#noteAdapters(offers);
    const models = records.map((text) => {
      const { v, ...model } = JSON.parse(text) as RegisteredModel & { v: unknown };
      checkVersion(`The model "${model.name}" in Redis`, v);
      const seen = this.#seenAdapters.filter((each) => each.model === model.name).map((each) => each.adapter);
      return { ...withOffers(model, offers), adapters: [...new Set([...model.adapters, ...seen])] };
    });
    this.#readAt = Date.now();
    this.#known = models.sort((a, b) => a.name.localeCompare(b.name));
    return this.#known;
  }

  /** The model whose queues serve `name`, which may be an adapter's. */
  async resolve(name: string | undefined): Promise<RegisteredModel> {
    const known = Date.now() - this.#readAt < FRESH_MS && find(this.#known, name);
    if (known) return known;
    const models = await this.list();
    const model = find(models, name) ?? (name === undefined ? await this.#onlyLive(models) : undefined);
    if (model) return model;
    if (models.length === 0) {
      throw new PlateauError(503, "no_model", "No worker has loaded a model yet. Try again once one has.");
    }
    const served = models.flatMap((each) => [each.name, ...each.adapters]).join(", ");
    if (name === undefined) {
      throw badRequest("model_required", `Several models are served, so name one: ${served}.`, "model");
    }
    const message = `The model ${JSON.stringify(name.slice(0, 200))} is not served. These are: ${served}.`;
    throw new PlateauError(404, "model_not_found", message, "model");
  }

  #noteAdapters(offers: ServedModel[]): void {
    const at = Date.now();
    const live = offers.flatMap(({ name, adapters }) =>
      adapters.map((adapter) => ({ model: name, adapter, at })),
    );
    const gone = this.#seenAdapters.filter(
      (old) =>
        at - old.at < ADAPTER_KEPT_MS &&
        !live.some((each) => each.model === old.model && each.adapter === old.adapter),
    );
    this.#seenAdapters = [...live, ...gone];
  }

  /** A model that was served once and then replaced should not make every request name the new one. */
  async #onlyLive(models: RegisteredModel[]): Promise<RegisteredModel | undefined> {
    const live = new Set((await new Workers(this.redis).list()).map((worker) => worker.model));
    return find(
      models.filter((model) => live.has(model.name)),
      undefined,
    );
  }
}
