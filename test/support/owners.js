// A fleet that several owners share, and an operator watches.
import { callerFor, startFleet } from "./service.js";

export const OWNERS = ["alice", "bob"];
export const keyOf = (name) => `${name}-secret`;

/** `alice`, `bob` and `operator` are callers. */
export async function startSharedFleet({ apiFlags = [], ...options } = {}) {
  const keys = OWNERS.flatMap((name) => ["--api-key", `${name}=${keyOf(name)}`]);
  const fleet = await startFleet({
    ...options,
    apiFlags: [...keys, "--operator-key", keyOf("operator"), ...apiFlags],
  });
  const callers = [...OWNERS, "operator"].map((name) => [name, callerFor(fleet.url, keyOf(name))]);
  return { ...fleet, ...Object.fromEntries(callers) };
}

/** Submits `count` jobs, a few at a time. */
export async function submitMany(caller, count, body, extra) {
  const jobs = [];
  while (jobs.length < count) {
    const length = Math.min(25, count - jobs.length);
    jobs.push(...(await Promise.all(Array.from({ length }, () => caller.submit(body, extra)))));
  }
  return jobs;
}

export const usageOf = async (caller) => (await caller.call("GET", "/v1/usage")).body.data;

/** In and out together. */
export async function tokensOf(caller) {
  return (await usageOf(caller)).reduce((sum, day) => sum + day.input_tokens + day.output_tokens, 0);
}
