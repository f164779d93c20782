// Batches, failures, jobs and usage. An operator sees every owner's, each with its owner's name.
import { badge, bar, fact, faint, html, retained, table } from "./elements.js";
import { counted, formatBytes, formatCount, formatMilliseconds, formatSeconds } from "./format.js";

const FINAL = ["completed", "failed", "cancelled", "expired"];

export const isOpen = ({ status }) => !FINAL.includes(status);

export function timeLeft({ estimated_end_at: endsAt }, now) {
  return endsAt && formatSeconds(Math.max(1, endsAt - now / 1000));
}

const ago = (seconds, now) => `${formatSeconds(Math.max(0, now / 1000 - seconds))} ago`;
const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const pairsOf = (metadata) =>
  Object.entries(metadata ?? {}).map(([name, value]) => `${name}: ${textOf(value)}`);
const noteOf = (...parts) => html("span", { class: "faint note" }, parts.filter(Boolean).join(" · "));
const errorOf = ({ code, message }) => html("p", { class: "error" }, html("code", {}, code), " ", message);

export function batches({ owner: viewer, batches }, now) {
  return batches.map((batch) => {
    const { total, completed, failed } = batch.request_counts;
    const left = timeLeft(batch, now);
    const when = left ? `${left} left` : `created ${ago(batch.created_at, now)}`;
    const counts = [`${formatCount(completed + failed)} of ${counted(total, "row")}`];
    if (failed > 0) counts.push(", ", html("span", { class: "bad" }, `${formatCount(failed)} failed`));
    return html(
      "article",
      { class: "batch" },
      html(
        "div",
        { class: "row" },
        html("code", {}, batch.id),
        badge(batch.status),
        noteOf(!viewer && batch.owner, ...pairsOf(batch.metadata)),
        html("span", { class: "figure" }, ...counts, ` · ${when}`),
      ),
      ...(isOpen(batch) ? [bar("div", completed + failed, total)] : []),
      ...(batch.errors?.data ?? []).map(errorOf),
    );
  });
}

function factsOf({ url, model, priority, attempts, timings, memory, metadata }) {
  const time = (milliseconds) => (milliseconds === null ? "–" : formatMilliseconds(milliseconds));
  const receipt = memory && [
    fact("KV reserved", formatCount(memory.kv_tokens_reserved)),
    fact("KV peak", formatCount(memory.kv_tokens_peak)),
    fact("KV shared", formatCount(memory.kv_tokens_shared)),
    fact("KV bytes", formatBytes(memory.kv_bytes_peak)),
    ...(memory.state_bytes_reserved ? [fact("State", formatBytes(memory.state_bytes_reserved))] : []),
    fact("Scratch", formatBytes(memory.scratch_bytes_peak)),
    fact("Left behind", retained(memory.retained_bytes)),
  ];
  const about = [url, model, `priority ${priority}`, counted(attempts, "attempt"), ...pairsOf(metadata)];
  return [
    html("p", { class: "faint" }, about.join(" · ")),
    html(
      "dl",
      { class: "facts" },
      fact("Queued", time(timings.queued_ms)),
      fact("First token", time(timings.first_token_ms)),
      fact("Total", time(timings.total_ms)),
      ...(receipt ?? []),
    ),
  ];
}

/** A line that opens to the job's timings, its receipt and its whole error. */
function jobOf(job, viewer, now) {
  const { total_ms: totalMs } = job.timings;
  const took = totalMs === null ? "" : `took ${formatMilliseconds(totalMs)} · `;
  return html(
    "details",
    { "data-id": job.id },
    html(
      "summary",
      { class: "row" },
      html("code", {}, job.id),
      badge(job.status),
      noteOf(!viewer && job.owner, job.error?.message, ...pairsOf(job.metadata)),
      html("span", { class: "figure" }, took, faint(ago(job.created_at, now))),
    ),
    html("div", { class: "opened" }, ...(job.error ? [errorOf(job.error)] : []), ...factsOf(job)),
  );
}

export function jobs({ owner, jobs }, now) {
  return jobs.map((job) => jobOf(job, owner, now));
}

export function failures({ owner, failures, failedJobs }, now) {
  if (failures.length === 0) return [];
  const causes = failures.map(({ code, jobs, rows, batches }) => {
    const counts = [
      jobs && counted(jobs, "job"),
      rows && counted(rows, "batch row"),
      batches && counted(batches, "batch", "batches"),
    ];
    return fact(html("code", {}, code), counts.filter(Boolean).join(", "));
  });
  return [html("dl", { class: "causes" }, ...causes), ...failedJobs.map((job) => jobOf(job, owner, now))];
}

export function usage({ usage }) {
  return table(usage, 2, {
    Owner: (day) => day.owner,
    Model: (day) => day.model,
    Requests: (day) => formatCount(day.requests),
    "Input tokens": (day) => formatCount(day.input_tokens),
    Cached: (day) => formatCount(day.cached_tokens),
    "Output tokens": (day) => formatCount(day.output_tokens),
  });
}
