// Four answers: is anything failing, how long is the wait, how much is left, and when will the batches end?
// Each is a link to the section that has what it counts.
import { isRunning, rowCounts, secondsLeft } from "./batches.js";
import {
  counted,
  formatCount,
  formatMilliseconds,
  formatSeconds,
  formatWindow,
  inWords,
  listed,
  queueName,
  sum,
} from "./format.js";
import { h } from "./preact.js";

/** A wait this long is shown as a warning. */
const LONG_WAIT_SECONDS = 5;

function answer(question, sectionId, { figure, note, tone }) {
  return h(
    "a",
    { class: "answer card", href: `#${sectionId}` },
    h("span", { class: "faint" }, question),
    h("strong", { class: tone }, figure),
    h("span", { class: "faint" }, note),
  );
}

function failing({ failures, failureWindowSeconds }) {
  const period = `in ${formatWindow(failureWindowSeconds)}`;
  if (failures.length === 0) return { figure: "None", note: period, tone: "good" };
  const countOf = (causes) => sum(causes, ({ count }) => count);
  const byCode = [...Map.groupBy(failures, ({ code }) => code)];
  const [[commonest]] = byCode.sort(([, a], [, b]) => countOf(b) - countOf(a));
  return {
    figure: formatCount(countOf(failures)),
    note: `${period}, most often ${inWords(commonest)}`,
    tone: "bad",
  };
}

function longestWait({ longestWaitSeconds: seconds, models, applicationQueues }) {
  if (seconds === 0) return { figure: "None", note: "no job or call is waiting" };
  // A model's wait takes in its queues' waits, so a queue comes first and wins the tie.
  const [[note]] = [
    ...applicationQueues.map((queue) => [`a job waits in ${queueName(queue)}`, queue.oldestSeconds]),
    ...models.map((model) => [`a job or call waits for ${model.name}`, model.longestWaitSeconds]),
  ].sort(([, a], [, b]) => b - a);
  const tone = seconds >= LONG_WAIT_SECONDS ? "warn" : undefined;
  return { figure: formatMilliseconds(1000 * seconds), note, tone };
}

function backlog({ models, applicationQueues }) {
  const jobs = sum(models, (model) => model.jobs);
  const rows = sum(models, (model) => model.rows);
  const queued = sum(applicationQueues, (queue) => queue.backlog);
  if (jobs + rows + queued === 0) return { figure: "None", note: "every request has ended" };
  const note = listed(
    jobs > 0 && counted(jobs, "job or call", "jobs and calls"),
    rows > 0 && counted(rows, "batch row"),
    queued > 0 && `${formatCount(queued)} in your queues`,
  );
  return { figure: formatCount(jobs + rows + queued), note };
}

function batchesEnd({ batches, batchesFault }, now) {
  if (batchesFault) return { figure: "Unknown", note: "the store cannot be read", tone: "warn" };
  const running = batches.filter(isRunning);
  if (running.length === 0) return { figure: "–", note: "none is running" };
  const counts = running.map(rowCounts);
  const [ran, total] = [sum(counts, (each) => each.ran), sum(counts, (each) => each.total)];
  const note = `${formatCount(ran)} of ${counted(total, "row")} in ${counted(running.length, "batch", "batches")}`;
  const times = running.map((batch) => secondsLeft(batch, now));
  return { figure: times.includes(null) ? "Unknown" : formatSeconds(Math.max(...times)), note };
}

export function answers(fleet, overview) {
  return h(
    "section",
    { id: "answers", "aria-label": "Summary" },
    answer("Failures", "failures", failing(overview)),
    answer("Longest wait", "backlog", longestWait(fleet)),
    answer("Backlog", "backlog", backlog(fleet)),
    answer("Batches end in", "batches", batchesEnd(overview, fleet.at)),
  );
}
