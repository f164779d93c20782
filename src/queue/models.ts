// The models that workers have served. They stay registered, so that jobs can wait while no worker is up.
import type { Redis } from "ioredis";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { MODEL_KINDS, type Task, wrongTask } from "../protocol/task.js";
import type { ServedModel } from "../runner/runner.js";
import { fingerprintsByName } from "../telemetry/fleet.js";
import { checkVersion, FORMAT_VERSION, key } from "./keys.js";
import type { Alias } from "./policy.js";
import { defineScript } from "./script.js";
import { Workers } from "./workers.js";

export interface RegisteredModel extends Omit<ServedModel, "fingerprints" | "kvTokens"> {
  registeredAt: number;
  /** The fingerprints of the weights that workers serve now, by the name of the model or adapter. */
  liveFingerprints: Map<string, string[]>;
}

const FRESH_MS = 1000;
/** An adapter outlives its last worker by this long, so that a restart or an outage refuses no request for it. */
const ADAPTER_KEPT_MS = 60_000;

/** A script, because only a script may write while Redis is at maxmemory. */
const register = defineScript(`redis.call(args.command, key("models"), args.name, args.record)`);

/** With no name, it finds the only model for the task. A lone model is found whatever its task, so the refusal can name it. */
function find(
  models: RegisteredModel[],
  name: string | undefined,
  task: Task = "generate",
): RegisteredModel | undefined {
  if (name !== undefined)
    return (
      models.find((model) => model.name === name) ?? models.find((model) => model.adapters.includes(name))
    );
  const suited = models.length === 1 ? models : models.filter((model) => model.task === task);
  return suited.length === 1 ? suited[0] : undefined;
}

/** The record describes the last worker to start. While workers are up, the largest of their sizes replace the record's. */
function withOffers(record: RegisteredModel, allOffers: ServedModel[]): RegisteredModel {
  const offers = allOffers.filter(({ name }) => name === record.name);
  const liveFingerprints = fingerprintsByName(offers);
  if (offers.length === 0) return { ...record, liveFingerprints };
  const largest = (size: "context" | "slots" | "defaultMaxTokens") =>
    Math.max(...offers.map((offer) => offer[size]));
  return {
    ...record,
    liveFingerprints,
    sees: offers.some(({ sees }) => sees),
    context: largest("context"),
    slots: largest("slots"),
    defaultMaxTokens: largest("defaultMaxTokens"),
  };
}

function notServed(
  models: RegisteredModel[],
  name: string | undefined,
  task: Task = "generate",
): PlateauError {
  if (models.length === 0)
    return new PlateauError(503, "no_model", "No worker has loaded a model yet. Try again once one has.");
  const namesOf = (some: RegisteredModel[]) =>
    some.flatMap((each) => [each.name, ...each.adapters]).join(", ");
  const suited = models.filter((model) => model.task === task);
  if (name === undefined && suited.length > 0)
    return badRequest(
      "model_required",
      `Several models are served, so name one: ${namesOf(suited)}.`,
      "model",
    );
  const wanted =
    name === undefined
      ? `The request needs ${MODEL_KINDS[task]}, and one`
      : `The model ${JSON.stringify(name.slice(0, 200))}`;
  return new PlateauError(
    404,
    "model_not_found",
    `${wanted} is not served. These are: ${namesOf(models)}.`,
    "model",
  );
}

export class Models {
  /** From the policy. A served name comes before an alias. */
  aliases: Alias[] = [];
  #known: RegisteredModel[] = [];
  #readAt = 0;
  /** For each model, when a worker last offered each of its adapters. */
  readonly #adaptersSeenAt = new Map<string, Map<string, number>>();

  constructor(readonly redis: Redis) {}

  /** "if missing" is for a Redis that may have lost its data while the model's worker lived on. */
  async register(model: ServedModel, when: "always" | "if missing" = "always"): Promise<void> {
    const record = JSON.stringify({ v: FORMAT_VERSION, ...model, registeredAt: Date.now() });
    await register(this.redis, { command: when === "always" ? "HSET" : "HSETNX", name: model.name, record });
  }

  async forgetAllBut(names: string[]): Promise<void> {
    const others = (await this.redis.hkeys(key("models"))).filter((other) => !names.includes(other));
    if (others.length > 0) await this.redis.hdel(key("models"), ...others);
    await this.list();
  }

  async list(): Promise<RegisteredModel[]> {
    const [records, offers] = await Promise.all([
      this.redis.hvals(key("models")),
      new Workers(this.redis).offers(),
    ]);
    const models = records.map((text) => {
      // Release 1 served only models that generate.
      const { v, ...model } = { task: "generate", vectorWidth: 0, ...JSON.parse(text) } as RegisteredModel & {
        v: unknown;
      };
      checkVersion(`The model "${model.name}" in Redis`, v);
      return { ...withOffers(model, offers), adapters: this.#adaptersOf(model, offers) };
    });
    for (const name of this.#adaptersSeenAt.keys())
      if (!find(models, name)) this.#adaptersSeenAt.delete(name);
    this.#readAt = Date.now();
    this.#known = models.sort((a, b) => a.name.localeCompare(b.name));
    return this.#known;
  }

  /**
   * The model whose queues serve a request, and the name that its worker knows: the model's or an adapter's.
   * With a `task`, a model of another kind is refused.
   */
  async route(given: string | undefined, task?: Task): Promise<{ model: RegisteredModel; name: string }> {
    const isFresh = Date.now() - this.#readAt < FRESH_MS;
    const models = isFresh && find(this.#known, this.#unalias(given), task) ? this.#known : await this.list();
    const name = this.#unalias(given);
    const model =
      find(models, name, task) ?? (name === undefined ? await this.#onlyLive(models, task) : undefined);
    if (!model) throw notServed(models, name, task);
    if (task && model.task !== task) throw wrongTask(name ?? model.name, model.task, task);
    return { model, name: name ?? model.name };
  }

  async resolve(name: string | undefined): Promise<RegisteredModel> {
    return (await this.route(name)).model;
  }

  /** The names of the models that take pictures. */
  async seeing(): Promise<string[]> {
    return (await this.list()).filter(({ sees }) => sees).map(({ name }) => name);
  }

  #unalias(name: string | undefined): string | undefined {
    const alias = this.aliases.find((each) => each.name === name);
    return alias && !find(this.#known, name) ? alias.model : name;
  }

  #adaptersOf({ name, adapters }: RegisteredModel, offers: ServedModel[]): string[] {
    const seenAt = this.#adaptersSeenAt.get(name) ?? new Map<string, number>();
    this.#adaptersSeenAt.set(name, seenAt);
    const offered = offers.flatMap((offer) => (offer.name === name ? offer.adapters : []));
    for (const adapter of offered) seenAt.set(adapter, Date.now());
    for (const [adapter, at] of seenAt) if (Date.now() - at >= ADAPTER_KEPT_MS) seenAt.delete(adapter);
    return [...new Set([...adapters, ...seenAt.keys()])];
  }

  /** A model that was served once and then replaced should not make every request name the new one. */
  async #onlyLive(models: RegisteredModel[], task?: Task): Promise<RegisteredModel | undefined> {
    const live = new Set((await new Workers(this.redis).list()).map((worker) => worker.model));
    return find(
      models.filter((model) => live.has(model.name)),
      undefined,
      task,
    );
  }
}
