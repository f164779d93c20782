// The memory plan: everything else is counted first, and the KV pool gets what the budgets leave.
import type { DevicePlan, Plan } from "../protocol/plan.js";
import { formatBytes } from "../protocol/units.js";
import { WORKER_BYTES } from "./budget.js";

export interface Shape {
  slots: number;
  context: number;
  kvTokens: number;
  stepTokens: number;
}

export type Parts = Omit<DevicePlan, "name" | "description" | "ceiling_bytes">;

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
  /** What the user set, and what therefore may not shrink. */
  fixed: { context: boolean; kvTokens: boolean };
  /** What a shape takes on each device. It must not fall as the pool grows. */
  measure(shape: Shape): Promise<Parts[]>;
}

/** llama.cpp sizes its pool in whole blocks of this many cells. */
const POOL_BLOCK = 256;

export function totalBytes(parts: Parts): number {
  return Object.values(parts).reduce((sum, bytes) => sum + bytes, 0);
}

export function planOf(shape: Shape, budgets: DeviceBudget[], parts: Parts[]): Plan {
  const [host, ...devices] = parts.map((own) => ({ ceiling_bytes: totalBytes(own), ...own }));
  if (!host) throw new Error("A plan needs the host.");
  return {
    ...host,
    devices: devices.map((device, index) => {
      const { name, description } = budgets[index + 1] as DeviceBudget;
      return { name, description, ...device };
    }),
    container_bytes: host.ceiling_bytes + WORKER_BYTES,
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

function withPool(shape: Shape, kvTokens: number): Shape {
  return { ...shape, kvTokens, context: Math.min(shape.context, kvTokens) };
}

/** The shape with the largest pool that fits, of at least `leastTokens`. */
async function largestFit(
  request: PlanRequest,
  wanted: Shape,
  leastTokens: number,
): Promise<Shape | undefined> {
  const fits = async (shape: Shape) => overBudget(request.budgets, await request.measure(shape)) < 0;
  if (await fits(wanted)) return wanted;
  let best: Shape | undefined;
  let low = Math.ceil(leastTokens / POOL_BLOCK);
  let high = Math.ceil(wanted.kvTokens / POOL_BLOCK) - 1;
  while (low <= high) {
    const blocks = Math.floor((low + high) / 2);
    const shape = withPool(wanted, blocks * POOL_BLOCK);
    if (await fits(shape)) [best, low] = [shape, blocks + 1];
    else high = blocks - 1;
  }
  return best;
}

async function refusal(request: PlanRequest, least: Shape): Promise<Error> {
  const parts = await request.measure(least);
  const index = overBudget(request.budgets, parts);
  const [device, own] = [request.budgets[index] as DeviceBudget, parts[index] as Parts];
  const needed = neededBytes(request.budgets, parts, index);
  const fixes = [`${index === 0 ? "--max-memory" : "--max-device-memory"} ${Math.ceil(needed / 2 ** 20)}MiB`];
  const smaller =
    (await largestFit(request, least, POOL_BLOCK)) ??
    (await largestFit(request, { ...least, slots: 1 }, POOL_BLOCK));
  if (smaller)
    fixes.push(`--slots ${smaller.slots} --context ${smaller.context} --kv-tokens ${smaller.kvTokens}`);
  else fixes.push("a smaller model or quantization");
  return new Error(
    `The engine needs ${formatBytes(needed)} on ${device.name} (${formatBytes(own.weights_bytes)} of weights, ` +
      `${formatBytes(own.kv_bytes)} for ${least.kvTokens} KV tokens), which is ` +
      `${formatBytes(needed - device.budgetBytes)} over its budget of ${formatBytes(device.budgetBytes)}. ` +
      `Use ${fixes.join(", or ")}.`,
  );
}

/** The smallest shape that the request allows. */
export function leastShape({ wanted, fixed }: PlanRequest): Shape {
  if (fixed.kvTokens) return wanted;
  const tokens = fixed.context ? wanted.context : POOL_BLOCK;
  return withPool(wanted, Math.min(wanted.kvTokens, POOL_BLOCK * Math.ceil(tokens / POOL_BLOCK)));
}

export async function fitShape(request: PlanRequest): Promise<Shape> {
  const least = leastShape(request);
  const shape = await largestFit(request, request.wanted, least.kvTokens);
  if (shape) return shape;
  throw await refusal(request, least);
}
