// The models that workers have served. They stay registered, so that jobs can wait while no worker is up.
import type { Redis } from "ioredis";
import { badRequest, PlateauError } from "../protocol/errors.js";
import type { ServedModel } from "../runner/runner.js";
import { checkVersion, FORMAT_VERSION, key } from "./keys.js";
import { defineScript } from "./redis.js";
import { Workers } from "./workers.js";

export interface RegisteredModel extends ServedModel {
  registeredAt: number;
}

const FRESH_MS = 1000;

/** A script, as only those may write at maxmemory. */
const register = defineScript(`redis.call(args.command, key("models"), args.name, args.record)`);

function find(models: RegisteredModel[], name: string | undefined): RegisteredModel | undefined {
  if (name === undefined) return models.length === 1 ? models[0] : undefined;
  return models.find((model) => model.name === name) ?? models.find((model) => model.adapters.includes(name));
}

function recordOf(model: ServedModel): string {
  return JSON.stringify({ v: FORMAT_VERSION, ...model, registeredAt: Date.now() });
}

export class Models {
  #known: RegisteredModel[] = [];
  #readAt = 0;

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
    const models = (await this.redis.hvals(key("models"))).map((text) => {
      const { v, ...model } = JSON.parse(text) as RegisteredModel & { v: unknown };
      checkVersion(`The model "${model.name}" in Redis`, v);
      return model;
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

  /** A model that was served once and then replaced should not make every request name the new one. */
  async #onlyLive(models: RegisteredModel[]): Promise<RegisteredModel | undefined> {
    const live = new Set((await new Workers(this.redis).list()).map((worker) => worker.model));
    return find(
      models.filter((model) => live.has(model.name)),
      undefined,
    );
  }
}
