// Failures by cause, from every road that work comes by. A cause opens to its latest failures, and each of those to
// its whole error.
import { disclosures } from "./disclosures.js";
import { about, badge, errorOf, row } from "./elements.js";
import { ago, counted, formatCount, listed } from "./format.js";
import { jobDetails } from "./jobs.js";

/** What fails on each road, in the singular and the plural. */
const ROADS = {
  job: ["job"],
  call: ["direct call"],
  queue: ["queue job"],
  row: ["batch row"],
  batch: ["batch", "batches"],
};

function nameOf({ road, id, queue, line }) {
  if (line) return `line ${line} of ${id}`;
  return road === "queue" ? `job ${id} of ${queue}` : id;
}

function failureDetails(failure) {
  if (failure.job) return jobDetails(failure.job);
  const { status, url, model, custom_id } = failure;
  return [
    errorOf(failure),
    about(status && `HTTP ${status}`, url, model, custom_id && `custom_id: ${custom_id}`),
  ];
}

function causeDetails({ count, latest }, viewer, now) {
  const summary = (failure) =>
    row({
      name: nameOf(failure),
      note: listed(!viewer && failure.owner, failure.message),
      figure: ago(failure.failed_at, now),
    });
  // A job that is retried can fail twice.
  const idOf = (failure) => `${nameOf(failure)} ${failure.failed_at}`;
  return [
    disclosures(latest, { idOf, summary, details: failureDetails }),
    count > latest.length && about(`These are the latest ${latest.length} of ${formatCount(count)}.`),
  ];
}

export function failures({ owner: viewer, failures }, now) {
  return disclosures(failures, {
    idOf: ({ road, code }) => `${road} ${code}`,
    summary: ({ road, code, count, latest: [newest] }) =>
      row({
        name: code,
        badge: badge(counted(count, ...ROADS[road]), "bad"),
        note: newest.message,
        figure: ago(newest.failed_at, now),
      }),
    details: (cause) => causeDetails(cause, viewer, now),
    whenNone: "Nothing has failed.",
  });
}
