// The part of the status page that depends on who looks: an owner's own jobs, batches, failures and usage, or those of
// every owner for an operator. It reads a fixed number of records, however many are stored.
import { setTimeout as sleep } from "node:timers/promises";
import { Type } from "typebox";
import { type BatchRecord, batchObjectOf } from "../hosted/batch-record.js";
import { causesOf } from "../hosted/failed-rows.js";
import { errorCode, messageOf } from "../protocol/errors.js";
import type { Cause } from "../protocol/failure.js";
import { isFinal } from "../protocol/job.js";
import { jobOf } from "../queue/job/object.js";
import { findJobIds, findUnfinished, type JobPointer } from "../queue/owner-index.js";
import { readDailyUsage } from "../queue/usage.js";
import { OPERATOR } from "./auth.js";
import type { ApiContext } from "./context.js";
import { failureWindowMs, ownersSeenBy, recentCauses } from "./failure-routes.js";

const JOBS_IN_A_LIST = 12;
const FAILURES_OF_A_CAUSE = 10;
const ENDED_BATCHES = 5;
const STORE_WAIT_MS = 3000;

export const OverviewQuery = Type.Object({
  /** The jobs that the viewer has opened, each as OWNER/ID, with commas between them. They may have left every list. */
  open: Type.Optional(Type.String()),
});

function pointersIn(text: string): JobPointer[] {
  const pairs = [...new Set(text.split(",", JOBS_IN_A_LIST))].map((pair) => pair.split("/"));
  return pairs.map(([owner = "", id = ""]) => ({ id, owner }));
}

/** Ids sort by time. */
const newest = (pointers: JobPointer[]) =>
  pointers.toSorted((a, b) => (a.id < b.id ? 1 : -1)).slice(0, JOBS_IN_A_LIST);

/** Without their results, and without those that are gone, or in a store that cannot be read just now. */
async function readJobs<Pointer extends JobPointer>({ jobs }: ApiContext, pointers: Pointer[]) {
  const late = sleep(STORE_WAIT_MS, null, { ref: false });
  const read = async (pointer: Pointer) => {
    const record = await Promise.race([jobs.find(pointer.owner, pointer.id).catch(() => null), late]);
    return record ? [{ ...jobOf(record), result: null, ...pointer }] : [];
  };
  return (await Promise.all(pointers.map(read))).flat();
}

async function latestJobs(context: ApiContext, owners: string[]) {
  const latestOf = async (owner: string) =>
    (await findJobIds(context.redis, owner, {}, JOBS_IN_A_LIST)).map((id) => ({ id, owner }));
  return readJobs(context, newest((await Promise.all(owners.map(latestOf))).flat()));
}

/** The newest failed jobs come with their records, which have the whole error and the receipt. */
async function withJobs(context: ApiContext, causes: Cause[]) {
  const shown = causes.map((cause) => ({ ...cause, latest: cause.latest.slice(0, FAILURES_OF_A_CAUSE) }));
  const ofJobs = shown.flatMap(({ road, latest }) => (road === "job" ? latest : []));
  const jobs = await readJobs(context, newest(ofJobs.map(({ id, owner }) => ({ id, owner }))));
  const jobWith = (id: string) => jobs.find((job) => job.id === id) ?? null;
  return shown.map(({ latest, ...cause }) => ({
    ...cause,
    latest: latest.map((failure) => ({ ...failure, job: cause.road === "job" ? jobWith(failure.id) : null })),
  }));
}

function showBatch(record: BatchRecord, servedNames: string[]) {
  const rows = causesOf(record).flatMap(({ road, latest }) => (road === "row" ? latest : []));
  const failures = rows.sort((a, b) => Number(a.line) - Number(b.line));
  return { ...batchObjectOf(record, null, servedNames), owner: record.owner, failures };
}

async function usageToday({ redis }: ApiContext, owners: string[]) {
  const today = new Date().toISOString().slice(0, 10);
  const read = async (owner: string) =>
    (await readDailyUsage(redis, owner)).map((day) => ({ ...day, owner }));
  return (await Promise.all(owners.map(read))).flat().filter(({ date }) => date === today);
}

/** The rest of the page does not need the store. */
async function recentBatches(context: ApiContext, owner?: string) {
  try {
    return { batches: await context.batches.recent(owner), batchesFault: null };
  } catch (error) {
    if (errorCode(error) !== "wrong_store" && errorCode(error) !== "store_unavailable") throw error;
    return { batches: [], batchesFault: messageOf(error) };
  }
}

export async function readOverview(context: ApiContext, caller: string, openedJobs = "") {
  const onlyOwner = caller === OPERATOR ? undefined : caller;
  const owners = await ownersSeenBy(context, caller);
  const { batches: records, batchesFault } = await recentBatches(context, onlyOwner);
  const open = records.filter(({ status }) => !isFinal(status));
  const ended = records.filter(({ status }) => isFinal(status)).slice(0, ENDED_BATCHES);
  const [batches, jobs, opened, unfinished, failures, usage] = await Promise.all([
    context.workers.servedNames().then((names) => [...open, ...ended].map((each) => showBatch(each, names))),
    latestJobs(context, owners),
    readJobs(
      context,
      pointersIn(openedJobs).filter(({ owner }) => owner === (onlyOwner ?? owner)),
    ),
    findUnfinished(context.redis, onlyOwner, JOBS_IN_A_LIST).then((found) => readJobs(context, found)),
    recentCauses(context, owners, records).then((causes) => withJobs(context, causes)),
    usageToday(context, owners),
  ]);
  return {
    owner: onlyOwner ?? null,
    failureWindowSeconds: failureWindowMs(context) / 1000,
    ...{ batchesFault, batches, jobs, opened, unfinished, failures, usage },
  };
}
