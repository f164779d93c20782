// Divides one memory budget among several models. Each list of bytes has the host first, and then each GPU.
import type { Demand } from "./planner.js";

/** A loaded engine may hold a little more than its estimate, and would then cut its context to fit. */
const MARGIN_BYTES = 16 * 2 ** 20;

export interface Allowances {
  budget: number[];
  /** For each model. */
  bytes: number[][];
  /** Whether it can stay loaded while any other one is. */
  resident: boolean[];
}

export const sumOn = (device: number, lists: number[][]) =>
  lists.reduce((sum, bytes) => sum + (bytes[device] ?? 0), 0);

/**
 * Each has what it needs, and the rest is shared in proportion to what more each could use. What none of them wants is
 * shared equally. No pool grows into that, but it is room for a model that holds more than its estimate.
 */
function allResident(budget: number[], demands: Demand[]): number[][] {
  const leasts = demands.map(({ least }) => least);
  const extras = demands.map(({ least, wanted }) =>
    wanted.map((bytes, device) => bytes - (least[device] ?? 0) + MARGIN_BYTES),
  );
  return leasts.map((least, model) =>
    least.map((bytes, device) => {
      const [spare, wanted] = [(budget[device] ?? 0) - sumOn(device, leasts), sumOn(device, extras)];
      const unwanted = Math.max(0, spare - wanted);
      const own = Math.min(1, spare / wanted) * (extras[model]?.[device] ?? 0);
      return bytes + Math.floor(own + unwanted / demands.length);
    }),
  );
}

/** The demand of a model whose load has shown that its least shape takes `neededBytes`. */
export function raisedDemand(demand: Demand, neededBytes: number[]): Demand {
  const atLeastNeeded = (estimate: number[]) =>
    demand.budget.map((budget, device) =>
      Math.min(budget, Math.max(estimate[device] ?? 0, (neededBytes[device] ?? 0) + MARGIN_BYTES)),
    );
  return { ...demand, least: atLeastNeeded(demand.least), wanted: atLeastNeeded(demand.wanted) };
}

export function allowancesFor(demands: Demand[]): Allowances {
  const { budget } = demands[0] as Demand;
  const fit = (lists: number[][]) => budget.every((bytes, device) => sumOn(device, lists) <= bytes);
  if (fit(demands.map(({ least }) => least)))
    return { budget, bytes: allResident(budget, demands), resident: demands.map(() => true) };

  // The smallest models stay, for as long as that leaves room for any one of the others.
  const needs = demands.map(({ least }) => least.map((bytes) => bytes + MARGIN_BYTES));
  const total = (bytes: number[]) => bytes.reduce((sum, each) => sum + each, 0);
  const staying: number[][] = [];
  for (const need of needs.toSorted((a, b) => total(a) - total(b))) {
    const others = needs.filter((other) => other !== need && !staying.includes(other));
    if (others.every((other) => fit([...staying, need, other]))) staying.push(need);
  }
  const bytes = demands.map(({ wanted }, model) => {
    const need = needs[model] as number[];
    if (staying.includes(need)) return need;
    return budget.map((all, device) =>
      Math.min(all - sumOn(device, staying), (wanted[device] ?? 0) + MARGIN_BYTES),
    );
  });
  return { budget, bytes, resident: needs.map((need) => staying.includes(need)) };
}
