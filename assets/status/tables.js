// The queues and today's usage. On a phone, each row of a table becomes a block of labelled figures.
import { empty, faint } from "./elements.js";
import { formatCount, formatMilliseconds, listed, queueName } from "./format.js";
import { h } from "./preact.js";

const CONTENTS = { jobs: "jobs and calls", chunks: "groups of batch rows", control: "tokenizer calls" };

/** `nameOf` gives a row's name and a note on it. `columns` has a function from a row to a figure for each heading. */
function table(rows, { heading, nameOf, columns, whenNone }) {
  if (rows.length === 0) return h("div", { class: "card" }, empty(whenNone));
  const head = [heading, ...Object.keys(columns)].map((name) => h("th", { scope: "col" }, name));
  const body = rows.map((row) => {
    const [name, note] = nameOf(row);
    const cells = Object.entries(columns).map(([label, read]) => h("td", { "data-label": label }, read(row)));
    return h("tr", { key: `${name} ${note}` }, h("th", { scope: "row" }, name, " ", faint(note)), cells);
  });
  return h("table", { class: "card" }, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

function nameOfQueue(queue) {
  if (queue.kind) return [queue.model, CONTENTS[queue.kind]];
  return [queueName(queue), listed(`your queue for ${queue.models.join(", ")}`, queue.paused && "paused")];
}

export function queues({ queues, applicationQueues, webhooksPending }) {
  // A model's other queues are idle most of the time, and would bury the ones that matter.
  const shown = queues.filter(({ kind, counts }) => kind === "jobs" || Object.values(counts).some(Boolean));
  const columns = {
    Waiting: ({ counts, waitingInWorkers }) =>
      formatCount(counts.waiting + counts.prioritized + waitingInWorkers),
    Delayed: ({ counts }) => formatCount(counts.delayed),
    Started: ({ counts, waitingInWorkers }) => formatCount(counts.active - waitingInWorkers),
    "Longest wait": ({ oldestSeconds }) => (oldestSeconds ? formatMilliseconds(1000 * oldestSeconds) : "–"),
  };
  const whenNone = "No model is registered yet.";
  return [
    table([...shown, ...applicationQueues], { heading: "Queue", nameOf: nameOfQueue, columns, whenNone }),
    webhooksPending > 0 &&
      h("p", { class: "faint footnote" }, `Webhooks pending: ${formatCount(webhooksPending)}`),
  ];
}

export function usage({ usage }) {
  const columns = {
    Requests: (day) => formatCount(day.requests),
    "Input tokens": (day) => formatCount(day.input_tokens),
    Cached: (day) => formatCount(day.cached_tokens),
    "Output tokens": (day) => formatCount(day.output_tokens),
  };
  const nameOf = ({ owner, model }) => [owner, model];
  return table(usage, {
    heading: "Owner and model",
    nameOf,
    columns,
    whenNone: "Nothing has completed today.",
  });
}
