// /v1/failures, and the reading of recent failures that the status page shares with it.
import { Type } from "typebox";
import type { BatchRecord } from "../hosted/batch-record.js";
import { causesOf } from "../hosted/failed-rows.js";
import { type Cause, FAILURES_KEPT_MS, Failure, ROADS } from "../protocol/failure.js";
import { DEFAULT_OWNER, isFinal } from "../protocol/job.js";
import { readCauses } from "../queue/failures.js";
import { ownersWithJobs } from "../queue/owner-index.js";
import { OPERATOR } from "./auth.js";
import type { Api, ApiContext } from "./context.js";

const MOST_LISTED = 1000;

export const failureWindowMs = ({ retentionMs }: ApiContext) => Math.min(FAILURES_KEPT_MS, retentionMs);

/** An application's queues are the default owner's, whether or not a key is. */
export async function ownersSeenBy({ redis, owners }: ApiContext, caller: string): Promise<string[]> {
  if (caller !== OPERATOR) return [caller];
  return [...new Set([DEFAULT_OWNER, ...owners, ...(await ownersWithJobs(redis))])];
}

const newestFirst = (failures: Failure[]) => failures.sort((a, b) => b.failed_at - a.failed_at);

/** The commonest first. A batch's failures count while it is open, and for the window after its end. */
export async function recentCauses(
  context: ApiContext,
  owners: string[],
  batches: BatchRecord[],
): Promise<Cause[]> {
  const since = Date.now() - failureWindowMs(context);
  const recent = batches.filter(
    ({ status, reached }) => !isFinal(status) || Number(reached[status]) >= since,
  );
  const ofOwners = await Promise.all(owners.map((owner) => readCauses(context.redis, owner)));
  const merged = new Map<string, Cause>();
  for (const { road, code, count, latest } of [...ofOwners.flat(), ...recent.flatMap(causesOf)]) {
    const sum = merged.get(`${road} ${code}`) ?? { road, code, count: 0, latest: [] };
    sum.count += count;
    sum.latest.push(...latest);
    merged.set(`${road} ${code}`, sum);
  }
  for (const { latest } of merged.values()) newestFirst(latest);
  return [...merged.values()].sort((a, b) => b.count - a.count);
}

export function addFailureRoute(app: Api, context: ApiContext): void {
  const schema = {
    summary: "List recent failures, newest first",
    description:
      "Of the last day, or of the retention if that is shorter. It has an owner's latest 100 failed jobs and calls, " +
      "and the first 10 failed rows of each batch. Every code has at least one. An operator gets every owner's.",
    tags: ["jobs"],
    querystring: Type.Object({ road: Type.Optional(Type.Enum(ROADS)) }, { additionalProperties: false }),
    response: { 200: Type.Object({ object: Type.Literal("list"), data: Type.Array(Failure) }) },
  };
  app.get("/v1/failures", { schema }, async ({ owner, query }) => {
    const batches = await context.batches.recent(owner === OPERATOR ? undefined : owner);
    const causes = await recentCauses(context, await ownersSeenBy(context, owner), batches);
    const wanted = causes.flatMap(({ road, latest }) => (road === (query.road ?? road) ? latest : []));
    return { object: "list" as const, data: newestFirst(wanted).slice(0, MOST_LISTED) };
  });
}
