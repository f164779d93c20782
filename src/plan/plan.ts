// The memory plan: everything else is counted first, and the KV pool gets what the budgets leave. A hybrid model
// has a state for each sequence, so there the slots give way too.
import type { DevicePlan, Plan } from "../protocol/plan.js";
import { formatBytes } from "../protocol/units.js";
import { workerBytes } from "./budget.js";

export interface Shape {
  slots: number;
  context: number;
  kvTokens: number;
  stepTokens: number;
}

export type Parts = Required<Omit<DevicePlan, "name" | "description" | "ceiling_bytes">>;

/** The host or one GPU. */
export interface DeviceBudget {
  name: string;
  description: string;
  budgetBytes: number;
  /** Set for a GPU whose budget is a share of memory that the host draws on too. */
  includesHost?: boolean;
}

export interface PlanRequest {
  /** The host comes first. */
  budgets: DeviceBudget[];
  /** The largest shape that is wanted. */
  wanted: Shape;
  /** What may not shrink: what the user set, and the slots of a model that has no states. */
  fixed: { slots: boolean; context: boolean; kvTokens: boolean };
  /** What a shape takes on each device. It must not fall as the pool or the slots grow. */
  measure(shape: Shape): Promise<Parts[]>;
}

/** llama.cpp sizes its pool in whole blocks of this many cells. */
const POOL_BLOCK = 256;
export const USUAL_JOB_TOKENS = 8192;

/**
 * The length of job that the pool and the slots are sized for. Unless the user has set the context, that is a usual
 * job's, and a longer one takes more of the pool.
 */
export const plannedJobTokens = (context: number, isFixed: boolean) =>
  isFixed ? context : Math.min(context, USUAL_JOB_TOKENS);

export function totalBytes(parts: Parts): number {
  return Object.values(parts).reduce((sum, bytes) => sum + bytes, 0);
}

export function planOf(shape: Shape, budgets: DeviceBudget[], parts: Parts[], workerSees = false): Plan {
  const [host, ...devices] = parts.map((own) => ({ ceiling_bytes: totalBytes(own), ...own }));
  if (!host) throw new Error("A plan needs the host.");
  return {
    ...host,
    devices: devices.map((device, index) => {
      const { name, description } = budgets[index + 1] as DeviceBudget;
      return { name, description, ...device };
    }),
    container_bytes: host.ceiling_bytes + workerBytes(workerSees),
    slots: shape.slots,
    context: shape.context,
    kv_tokens: shape.kvTokens,
    step_tokens: shape.stepTokens,
  };
}

function neededBytes(budgets: DeviceBudget[], parts: Parts[], index: number): number {
  const hostBytes = budgets[index]?.includesHost ? totalBytes(parts[0] as Parts) : 0;
  return totalBytes(parts[index] as Parts) + hostBytes;
}

/** What each device's budget leaves. */
export function spareBytes(budgets: DeviceBudget[], parts: Parts[]): number[] {
  return budgets.map((device, index) => device.budgetBytes - neededBytes(budgets, parts, index));
}

/** The index of the first device that is over its budget, or -1. */
export function overBudget(budgets: DeviceBudget[], parts: Parts[]): number {
  return spareBytes(budgets, parts).findIndex((bytes) => bytes < 0);
}

export function withPool(shape: Shape, kvTokens: number): Shape {
  return { ...shape, kvTokens, context: Math.min(shape.context, kvTokens) };
}

function withSlots({ wanted, fixed }: PlanRequest, slots: number): Shape {
  const needed = slots * plannedJobTokens(wanted.context, fixed.context);
  return withPool({ ...wanted, slots }, fixed.kvTokens ? wanted.kvTokens : Math.min(wanted.kvTokens, needed));
}

const blocksFor = (tokens: number) => Math.ceil(tokens / POOL_BLOCK);

/** The shape of the largest number from `low` to `high` that fits. Most often that is `high`. */
async function largestFit(
  { budgets, measure }: PlanRequest,
  [low, high]: [number, number],
  shapeOf: (size: number) => Shape,
): Promise<Shape | undefined> {
  let best: Shape | undefined;
  for (let size = high; low <= high; size = Math.floor((low + high) / 2)) {
    const shape = shapeOf(size);
    if (overBudget(budgets, await measure(shape)) < 0) [best, low] = [shape, size + 1];
    else high = size - 1;
  }
  return best;
}

/** The shape with the largest pool that fits, of at least `leastTokens`. */
function largestPool(request: PlanRequest, wanted: Shape, leastTokens: number): Promise<Shape | undefined> {
  const most = blocksFor(wanted.kvTokens);
  return largestFit(request, [Math.min(most, blocksFor(leastTokens)), most], (blocks) =>
    withPool(wanted, Math.min(wanted.kvTokens, blocks * POOL_BLOCK)),
  );
}

/** A pool that holds one job of this many tokens, unless the user has set its size. */
function withPoolFor({ fixed }: PlanRequest, shape: Shape, tokens: number): Shape {
  return fixed.kvTokens ? shape : withPool(shape, Math.min(shape.kvTokens, POOL_BLOCK * blocksFor(tokens)));
}

/** The most slots whose states leave room for one job of the planned length. */
async function mostSlots(request: PlanRequest): Promise<number> {
  const { wanted, fixed } = request;
  if (fixed.slots) return wanted.slots;
  const jobTokens = plannedJobTokens(wanted.context, fixed.context);
  const shapeOf = (slots: number) => withPoolFor(request, withSlots(request, slots), jobTokens);
  return (await largestFit(request, [1, wanted.slots], shapeOf))?.slots ?? 1;
}

async function refusal(request: PlanRequest, least: Shape): Promise<Error> {
  const parts = await request.measure(least);
  const index = overBudget(request.budgets, parts);
  const [device, own] = [request.budgets[index] as DeviceBudget, parts[index] as Parts];
  const needed = neededBytes(request.budgets, parts, index);
  const fixes = [`${index === 0 ? "--max-memory" : "--max-device-memory"} ${Math.ceil(needed / 2 ** 20)}MiB`];
  const smaller =
    (await largestPool(request, least, POOL_BLOCK)) ??
    (await largestPool(request, { ...least, slots: 1 }, POOL_BLOCK));
  if (smaller)
    fixes.push(`--slots ${smaller.slots} --context ${smaller.context} --kv-tokens ${smaller.kvTokens}`);
  else fixes.push("a smaller model or quantization");
  const states = own.state_bytes > 0 ? `${formatBytes(own.state_bytes)} of states, ` : "";
  return new Error(
    `The engine needs ${formatBytes(needed)} on ${device.name} (${formatBytes(own.weights_bytes)} of weights, ${states}` +
      `${formatBytes(own.kv_bytes)} for ${least.kvTokens} KV tokens), which is ` +
      `${formatBytes(needed - device.budgetBytes)} over its budget of ${formatBytes(device.budgetBytes)}. ` +
      `Use ${fixes.join(", or ")}.`,
  );
}

/** The smallest shape that the request allows. */
export function leastShape(request: PlanRequest): Shape {
  const { wanted, fixed } = request;
  const shape = fixed.slots ? wanted : withSlots(request, 1);
  return withPoolFor(request, shape, fixed.context ? wanted.context : POOL_BLOCK);
}

export async function fitShape(request: PlanRequest): Promise<Shape> {
  const least = leastShape(request);
  const shape = await largestPool(request, withSlots(request, await mostSlots(request)), least.kvTokens);
  if (shape) return shape;
  throw await refusal(request, least);
}
