// Sizes one model on its devices: first by estimate, then by rehearsal.
import type { Channel } from "../addon/channel.js";
import type { ModelFacts } from "../addon/wire.js";
import { DEFAULT_LIMITS } from "../protocol/limits.js";
import type { Plan } from "../protocol/plan.js";
import { defaultThreads, hostMemory } from "../system/host.js";
import { budgetBytes, hostFreeBytes, isFraction } from "./budget.js";
import type { Gpu } from "./device/gpus.js";
import type { PlanOptions } from "./options.js";
import {
  type DeviceBudget,
  fitShape,
  leastShape,
  overBudget,
  type Parts,
  type PlanRequest,
  plannedJobTokens,
  planOf,
  type Shape,
  spareBytes,
  totalBytes,
  USUAL_JOB_TOKENS,
  withPool,
} from "./plan.js";

const MIB = 2 ** 20;
/** The requests that may be inside the engine at once: their prompts, grammars and stop strings. */
export const REQUEST_BYTES = 8 * MIB;
/** Above the rehearsal's level: those requests, the tokenizer, and llama.cpp's short-lived allocations. */
const HOST_HEADROOM_BYTES = REQUEST_BYTES + 16 * MIB;
/** GPU drivers compile and keep a kernel for each new shape. */
const DRIVER_HEADROOM_BYTES = 256 * MIB;
/** A coding agent's first request alone has about 9,000 tokens. */
const DEFAULT_CONTEXT = 32_768;
const MODEST_POOL = { bytes: 2048 * MIB, tokens: 32_768 };
/** More than this share of a budget is a leak, which no headroom would cure. */
const MOST_CARRIED_SHARE = 0.25;
/** Each has scratch for a whole row of logits, and memory is too slow to feed more. */
const MOST_SAMPLER_THREADS = 16;

export type Attention = "paged" | "stock";

export interface PlannerOptions extends PlanOptions {
  /** More headroom for each device, the host first, because an earlier engine went over its ceiling. */
  carriedBytes?: number[];
  /** The options are for several models, so `context` is only the most that any of them gets. */
  oneOfSeveral?: boolean;
  /** This model or another of its worker has a projector, so the worker needs room to read pictures. */
  workerSees?: boolean;
  /** This model's part of each device's budget, the host first. */
  allowanceBytes?: number[];
  /** The shape that the allowance was estimated to hold. If it does not, `load` throws `AllowanceTooSmall`. */
  allowanceFor?: Shape;
}

/** Bytes on each device, the host first. */
export interface Demand {
  budget: number[];
  /** With a pool that holds one job of the planned length. */
  least: number[];
  leastShape: Shape;
  wanted: number[];
}

/** One of several models needs more than was estimated, so their budget must be divided again. */
export class AllowanceTooSmall extends Error {
  constructor(readonly neededBytes: number[]) {
    super("The model needs more than its part of the budget.");
  }
}

/** What the engine reports for one device. Its `reserve_bytes` is llama.cpp's bookkeeping for a full pool. */
type Footprint = Parts[];

interface Sizes {
  devices: Footprint;
  attention: Attention;
}

export interface Subject {
  facts: ModelFacts;
  gpus: Gpu[];
  /** What the engine holds now on each device, by the kernel's and the drivers' count. */
  heldBytes(): Promise<number[]>;
}

export function budgetsFor(gpus: Gpu[], options: PlannerOptions): DeviceBudget[] {
  const [hostAllowance, ...gpuAllowances] = options.allowanceBytes ?? [];
  const hostBudget =
    hostAllowance ??
    budgetBytes(options.maxMemory, hostFreeBytes(hostMemory(), options.workerSees), "--max-memory");
  return [
    { name: "the host", description: "", budgetBytes: hostBudget },
    ...gpus.map(({ name, description, freeBytes, integrated }, index) => ({
      name,
      description,
      includesHost: integrated && !options.allowanceBytes && isFraction(options.maxDeviceMemory),
      budgetBytes: Math.min(
        freeBytes,
        gpuAllowances[index] ?? budgetBytes(options.maxDeviceMemory, freeBytes, "--max-device-memory"),
      ),
    })),
  ];
}

export class Planner {
  /** Of the last shape that was measured. */
  attention: Attention = "stock";
  readonly #onGpu: boolean;
  /** For each device: what the runtime holds beside the buffers, and how far that may still rise. */
  readonly #runtime: { bytes: number; headroomBytes: number }[];
  /** How far the real buffers were above their estimate, as with an adapter's graph. */
  #computeExcessBytes: number[] = [];
  /** As much of `options.carriedBytes` as the budgets allow. */
  #carriedBytes: number[] = [];
  /** By shape. The engine builds a context for each estimate, and one fit asks about some shapes several times. */
  readonly #estimates = new Map<string, Sizes>();

  constructor(
    private readonly channel: Channel,
    private readonly subject: Subject,
    private readonly budgets: DeviceBudget[],
    private readonly options: PlannerOptions,
  ) {
    const { facts, gpus } = subject;
    this.#onGpu = gpus.length > 0;
    const driverBytes = this.#onGpu ? DRIVER_HEADROOM_BYTES : 0;
    // Node and the libraries, the tokenizer's tables, and the graphs' metadata.
    const hostBytes = 62 * MIB + 300 * facts.vocabularySize + (MIB / 8) * facts.layers;
    this.#runtime = budgets.map((device, index) => {
      if (index === 0)
        return { bytes: hostBytes + driverBytes, headroomBytes: HOST_HEADROOM_BYTES + driverBytes };
      const share = Math.min(DRIVER_HEADROOM_BYTES, Math.floor(device.budgetBytes / 20));
      return { bytes: share, headroomBytes: share };
    });
  }

  /** The estimated plan. No weights are read. */
  async plan(): Promise<Plan> {
    await this.#measureRuntime();
    const shape = await this.#fit();
    return planOf(shape, this.budgets, await this.#measure(shape), this.options.workerSees);
  }

  async demand(): Promise<Demand> {
    await this.#measureRuntime();
    const wanted = await this.#fit();
    const { context, kvTokens } = this.options;
    const least = withPool(wanted, kvTokens ?? plannedJobTokens(wanted.context, context !== undefined));
    return {
      budget: this.budgets.map(({ budgetBytes }) => budgetBytes),
      least: await this.#neededBytes(least),
      leastShape: least,
      wanted: await this.#neededBytes(wanted),
    };
  }

  /** Loads and rehearses. If the engine really holds more than the budget, the pool shrinks until it fits. */
  async load(): Promise<Plan> {
    await this.#measureRuntime();
    for (;;) {
      await this.#checkAllowance();
      const shape = await this.#fit();
      const estimate = await this.#footprint("measure", shape);
      const real = await this.#footprint("load", shape);
      const held = await this.subject.heldBytes();
      this.#computeExcessBytes = real.map((parts, index) =>
        Math.max(0, totalBytes(parts) - totalBytes(estimate[index] as Parts)),
      );
      this.#runtime.forEach((runtime, index) => {
        const parts = real[index] as Parts;
        const buffers = totalBytes(parts) - parts.reserve_bytes;
        runtime.bytes = Math.max(runtime.bytes, (held[index] ?? 0) - buffers);
      });
      const parts = this.#withRuntime(real);
      if (overBudget(this.budgets, parts) < 0)
        return planOf(shape, this.budgets, parts, this.options.workerSees);
      // The figures above only rise, so the next fit is a smaller pool or a refusal.
      await this.channel.call("release");
    }
  }

  /** The tokenizer is loaded before any weights, and some kinds hold far more than their number of tokens suggests. */
  async #measureRuntime(): Promise<void> {
    const [host] = this.#runtime;
    const [heldBytes = 0] = await this.subject.heldBytes();
    if (host) host.bytes = Math.max(host.bytes, heldBytes);
  }

  /** An integrated GPU's budget has to hold the host's part too. */
  async #neededBytes(shape: Shape): Promise<number[]> {
    const spare = spareBytes(this.budgets, await this.#measure(shape));
    return this.budgets.map(({ budgetBytes }, index) => budgetBytes - (spare[index] ?? 0));
  }

  async #checkAllowance(): Promise<void> {
    const { allowanceFor } = this.options;
    if (!allowanceFor || overBudget(this.budgets, await this.#measure(allowanceFor)) < 0) return;
    throw new AllowanceTooSmall(await this.#neededBytes(allowanceFor));
  }

  async #fit(): Promise<Shape> {
    const { options, budgets } = this;
    const wanted = await this.#wanted();
    const fixed = {
      slots: options.slots !== undefined || !(await this.#hasStates(wanted)),
      context: options.context !== undefined,
      kvTokens: options.kvTokens !== undefined,
    };
    const request = { budgets, wanted, fixed, measure: (shape: Shape) => this.#measure(shape) };
    if (options.carriedBytes) await this.#carry(options.carriedBytes, request);
    return fitShape(request);
  }

  async #hasStates(shape: Shape): Promise<boolean> {
    return (await this.#footprint("measure", shape)).some((parts) => parts.state_bytes > 0);
  }

  /** The pool gives way to it, but it never turns a plan that fits into a refusal. */
  async #carry(wantedBytes: number[], request: PlanRequest): Promise<void> {
    this.#carriedBytes = [];
    const spare = spareBytes(this.budgets, await this.#measure(leastShape(request)));
    this.#carriedBytes = this.budgets.map(({ budgetBytes }, index) => {
      const most = Math.min(spare[index] ?? 0, Math.floor(MOST_CARRIED_SHARE * budgetBytes));
      return Math.max(0, Math.min(wantedBytes[index] ?? 0, most));
    });
  }

  async #wanted(): Promise<Shape> {
    const { facts } = this.subject;
    const { options } = this;
    const slots = options.slots ?? (this.#onGpu || facts.encoder ? 64 : 16);
    const needed = options.kvTokens ?? options.context ?? 0;
    if (needed > facts.mostKvTokens) {
      throw new Error(
        `A pool of ${needed} tokens is more than the device can address: ${facts.mostKvTokens}.`,
      );
    }
    const mostTokens = options.kvTokens ?? facts.mostKvTokens;
    const given =
      options.oneOfSeveral && options.context
        ? Math.min(options.context, facts.trainedContext)
        : options.context;
    // An encoder reads a whole prompt in one step, so its buffers grow with the context.
    const readsAtOnce = facts.encoderDecoder || facts.encoder;
    const context =
      given ?? Math.min(readsAtOnce ? USUAL_JOB_TOKENS : DEFAULT_CONTEXT, facts.trainedContext, mostTokens);
    if (context > facts.trainedContext) {
      throw new Error(
        `--context is ${context}, but the model was trained for ${facts.trainedContext} tokens.`,
      );
    }
    if (context > mostTokens) {
      throw new Error(
        `--context is ${context}, which a pool of --kv-tokens ${options.kvTokens} cannot hold.`,
      );
    }
    const leastStep = Math.max(slots, readsAtOnce ? context : 0);
    const stepTokens = Math.max(leastStep, options.stepTokens ?? (this.#onGpu ? 1024 : 256));
    const jobTokens = plannedJobTokens(context, given !== undefined);
    const kvTokens = options.kvTokens ?? Math.min(slots * jobTokens, mostTokens);
    const shape = withPool({ slots, context, stepTokens, kvTokens }, kvTokens);
    const budget = this.#onGpu ? options.maxDeviceMemory : options.maxMemory;
    const hasCard = this.subject.gpus.some((gpu) => !gpu.integrated);
    if (hasCard || options.kvTokens !== undefined || budget !== undefined) return shape;

    // Nobody asked this engine to fill the machine's own memory, and it could not use such a pool at any speed.
    const footprint = await this.#footprint("measure", { ...shape, kvTokens: MODEST_POOL.tokens });
    const kvBytes = footprint.reduce((sum, parts) => sum + parts.kv_bytes, 0);
    const affordable = MODEST_POOL.tokens * Math.min(1, MODEST_POOL.bytes / kvBytes);
    return withPool(shape, Math.min(kvTokens, Math.max(jobTokens, 256 * Math.floor(affordable / 256))));
  }

  async #measure(shape: Shape): Promise<Parts[]> {
    return this.#withRuntime(await this.#footprint("measure", shape)).map((parts, index) => ({
      ...parts,
      compute_bytes: parts.compute_bytes + (this.#computeExcessBytes[index] ?? 0),
    }));
  }

  #withRuntime(footprint: Footprint): Parts[] {
    return this.#runtime.map((runtime, index) => {
      const parts = footprint[index] as Parts;
      const headroomBytes = runtime.headroomBytes + (this.#carriedBytes[index] ?? 0);
      return { ...parts, reserve_bytes: parts.reserve_bytes + runtime.bytes + headroomBytes };
    });
  }

  async #footprint(op: "measure" | "load", shape: Shape): Promise<Footprint> {
    const { threads = defaultThreads(), prefixSharing = true } = this.options;
    const { maxTopLogprobs } = { ...DEFAULT_LIMITS, ...this.options.limits };
    // On a CPU, ggml's threads spin between steps, and leave no core for another pool.
    const samplerThreads = this.#onGpu ? Math.min(threads, shape.slots, MOST_SAMPLER_THREADS) : 1;
    const fields = { ...shape, threads, samplerThreads, prefixSharing, maxTopLogprobs };
    const key = [shape.slots, shape.context, shape.kvTokens, shape.stepTokens].join();
    const known = op === "measure" ? this.#estimates.get(key) : undefined;
    const sizes = known ?? (await this.channel.call<Sizes>(op, fields));
    if (op === "measure") this.#estimates.set(key, sizes);
    this.attention = sizes.attention;
    return sizes.devices;
  }
}
