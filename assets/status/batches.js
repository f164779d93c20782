// The batches that run, and the last that ended. Each opens to its failed rows.
import { disclosures } from "./disclosures.js";
import { about, bar, errorOf, fact, row, stateBadge } from "./elements.js";
import { ago, counted, formatCount, formatSeconds, listed, pairsOf } from "./format.js";
import { h } from "./preact.js";

const FINAL_STATUSES = ["completed", "failed", "cancelled", "expired"];

export const isRunning = ({ status }) => !FINAL_STATUSES.includes(status);

/** Null while the server has no estimate. */
export const secondsLeft = ({ estimated_end_at: endsAt }, now) => endsAt && Math.max(1, endsAt - now / 1000);

/** OpenAI's `failed` takes in the rows that a cancel left unrun. They are no failure, so here they count apart. */
export function rowCounts({ request_counts: { total, completed, failed }, cancelled_rows: notRun }) {
  return { total, completed, failed: failed - notRun, notRun, ran: completed + failed - notRun };
}

function timingOf(batch, now) {
  if (!isRunning(batch)) return ago(batch[`${batch.status}_at`], now);
  const seconds = secondsLeft(batch, now);
  return seconds === null ? "end unknown" : `${formatSeconds(seconds)} left`;
}

function summaryOf(batch, viewer, now) {
  const { total, ran, failed, notRun } = rowCounts(batch);
  const figure = [
    // The rows are counted by the first pass over the file.
    total > 0 && `${formatCount(ran)} of ${counted(total, "row")}`,
    failed > 0 && [", ", h("span", { class: "bad" }, `${formatCount(failed)} failed`)],
    notRun > 0 && `, ${formatCount(notRun)} not run`,
    total > 0 && " · ",
    h("span", { class: "unbroken" }, timingOf(batch, now)),
  ];
  const note = listed(!viewer && batch.owner, batch.errors?.data[0].message, ...pairsOf(batch.metadata));
  return [
    row({ name: batch.id, badge: stateBadge(batch.status), note, figure }),
    isRunning(batch) && bar("span", ran, total),
  ];
}

function failedRow(failure) {
  const { line, custom_id } = failure;
  const place = about(line && `Line ${line}`, custom_id && `custom_id: ${custom_id}`);
  return h("div", { key: `${line} ${failure.code}`, class: "failed-row" }, place, errorOf(failure));
}

function detailsOf(batch) {
  const { completed, failed, notRun } = rowCounts(batch);
  const { endpoint, model, metadata, usage, errors, failures, error_file_id: errorFile } = batch;
  const whereAllAre = errorFile
    ? `The file ${errorFile} has them all.`
    : "Its error file will have them all.";
  return [
    errors?.data.map(errorOf),
    about(endpoint, model, ...pairsOf(metadata)),
    h(
      "dl",
      { class: "facts" },
      fact("Completed", formatCount(completed)),
      fact("Failed", formatCount(failed)),
      notRun > 0 && fact("Not run", formatCount(notRun)),
      fact("Input tokens", formatCount(usage.input_tokens)),
      fact("Output tokens", formatCount(usage.output_tokens)),
    ),
    failures.map(failedRow),
    failed > failures.length &&
      about(`These are ${failures.length} of ${counted(failed, "failed row")}. ${whereAllAre}`),
  ];
}

export function batches({ owner: viewer, batches, batchesFault }, now) {
  return disclosures(batches, {
    summary: (batch) => summaryOf(batch, viewer, now),
    details: detailsOf,
    whenNone: batchesFault ?? "No batches yet.",
  });
}
