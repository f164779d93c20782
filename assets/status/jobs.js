// Lists of jobs. Each opens to its whole error, its timings and its receipt.
import { disclosures } from "./disclosures.js";
import { about, errorOf, fact, retained, row, stateBadge } from "./elements.js";
import { ago, counted, formatBytes, formatCount, formatMilliseconds, listed, pairsOf } from "./format.js";
import { h } from "./preact.js";

const time = (milliseconds) => (milliseconds === null ? "–" : formatMilliseconds(milliseconds));

function receiptOf(memory) {
  return [
    fact("KV reserved", formatCount(memory.kv_tokens_reserved)),
    fact("KV peak", formatCount(memory.kv_tokens_peak)),
    fact("KV shared", formatCount(memory.kv_tokens_shared)),
    fact("KV bytes", formatBytes(memory.kv_bytes_peak)),
    memory.state_bytes_reserved > 0 && fact("State", formatBytes(memory.state_bytes_reserved)),
    fact("Scratch", formatBytes(memory.scratch_bytes_peak)),
    fact("Left behind", retained(memory.retained_bytes)),
  ];
}

export function jobDetails({ error, url, model, priority, attempts, metadata, timings, memory }) {
  return [
    error && errorOf(error),
    about(url, model, `priority ${priority}`, counted(attempts, "attempt"), ...pairsOf(metadata)),
    h(
      "dl",
      { class: "facts" },
      fact("Queued", time(timings.queued_ms)),
      fact("First token", time(timings.first_token_ms)),
      fact("Total", time(timings.total_ms)),
      memory && receiptOf(memory),
    ),
  ];
}

function jobList(jobs, { owner: viewer, opened }, now, whenNone) {
  const summary = ({ id, road, status, owner, error, metadata, timings, created_at }) =>
    row({
      name: id,
      badge: stateBadge(status),
      note: listed(!viewer && owner, road === "call" && "direct call", error?.message, ...pairsOf(metadata)),
      figure: listed(timings.total_ms !== null && `took ${time(timings.total_ms)}`, ago(created_at, now)),
    });
  // The API takes this form when the page asks for the jobs that are open.
  const idOf = ({ owner, id }) => `${owner}/${id}`;
  return disclosures(jobs, { idOf, unlisted: opened, summary, details: jobDetails, whenNone });
}

export const recentJobs = (overview, now) => jobList(overview.jobs, overview, now, "No jobs yet.");

/** The queues count everyone's work, but an owner may open only its own. */
export function unfinishedJobs(overview, now) {
  const heading = `${overview.owner ? "Your" : "The"} oldest unfinished jobs and calls that came over HTTP`;
  return [
    h("h3", { class: "faint subheading" }, heading),
    jobList(overview.unfinished, overview, now, "There are none."),
  ];
}
