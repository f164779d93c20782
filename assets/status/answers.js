// The top of the page: is anything failing, how long is the wait, and when will the batches end?
import { fact, html } from "./elements.js";
import { counted, formatBytes, formatCount, formatMilliseconds, formatSeconds, sum } from "./format.js";
import { isOpen, timeLeft } from "./work.js";

function answer(question, figure, note, tone = "") {
  const node = fact(question, html("span", { class: tone }, figure), html("dd", { class: "faint" }, note));
  node.className = "card";
  return node;
}

function failing({ failures }) {
  const count = sum(failures, ({ jobs, rows, batches }) => jobs + rows + batches);
  if (count === 0) return answer("Failures", "None", "in the last day", "good");
  return answer("Failures", formatCount(count), `in the last day, most often ${failures[0].code}`, "bad");
}

function wait({ at, queues, applicationQueues }, { jobs }) {
  // A job that a worker has taken is in no queue, though it may still wait for a slot.
  const ages = jobs.filter((job) => job.status === "queued").map((job) => at / 1000 - job.created_at);
  const ofJobs = [...queues.filter(({ kind }) => kind === "jobs"), ...applicationQueues];
  const longest = Math.max(0, ...ages, ...ofJobs.map((queue) => queue.oldestSeconds));
  const waits = jobs.filter((job) => job.started_at).map((job) => job.timings.queued_ms);
  const median = waits.sort((a, b) => a - b)[Math.floor(waits.length / 2)];
  const note = median === undefined ? "for a job" : `recent jobs started after ${formatMilliseconds(median)}`;
  return answer("Longest wait", longest > 0 ? formatSeconds(longest) : "None", note);
}

function batchesEnd({ at }, { batches }) {
  const open = batches.filter(isOpen);
  if (open.length === 0) return answer("Batches end in", "–", "none is running");
  const last = open.reduce((a, b) => ((b.estimated_end_at ?? 0) > (a.estimated_end_at ?? 0) ? b : a));
  const done = sum(open, ({ request_counts }) => request_counts.completed + request_counts.failed);
  const total = sum(open, ({ request_counts }) => request_counts.total);
  const note = `${formatCount(done)} of ${counted(total, "row")} in ${counted(open.length, "batch", "batches")}`;
  return answer("Batches end in", timeLeft(last, at) ?? "–", note);
}

function backlog({ backlog, applicationQueues, workers }) {
  const ofApplications = sum(applicationQueues, ({ counts }) => sum(Object.values(counts), Number));
  const jobs = ofApplications + sum(backlog, (model) => model.jobs);
  const rows = sum(backlog, (model) => model.rows);
  const rate = sum(workers, ({ report }) => report.tokensPerSecond);
  const note = `${counted(jobs, "job")}, ${counted(rows, "row")} · ${formatCount(rate)} tokens a second`;
  return answer("Backlog", counted(jobs + rows, "request"), note);
}

export function answers(fleet, overview) {
  return [failing(overview), wait(fleet, overview), batchesEnd(fleet, overview), backlog(fleet)];
}

/** Faults of the fleet itself, which no job's error may show yet. */
export function alerts({ workers, weights, backlog }) {
  const isServed = (name) =>
    workers.some(({ model, report }) => model === name && report.status.state !== "unavailable");
  const retainedBytes = sum(workers, ({ report }) => report.retainedBytes);
  const texts = [
    ...backlog
      .filter(({ model, jobs, rows }) => jobs + rows > 0 && !isServed(model))
      .map(({ model }) => `Work is waiting for ${model}, and no worker can run it.`),
    ...workers
      .filter(({ report }) => report.status.error)
      .map(({ model, report }) => `A worker cannot load ${model}: ${report.status.error}`),
    ...weights
      .filter(({ fingerprints }) => fingerprints.length > 1)
      .map(
        ({ name, fingerprints }) => `Workers serve different weights as ${name}: ${fingerprints.join(", ")}.`,
      ),
    ...(retainedBytes > 0 ? [`Jobs have left ${formatBytes(retainedBytes)} behind.`] : []),
  ];
  return texts.map((text) => html("p", { class: "alert", role: "alert" }, text));
}
